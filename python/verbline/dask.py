"""A comm backend for Dask: verbline://HOST:PORT. Each comm is one Stream, on an endpoint of its own."""

import asyncio
import contextlib
import errno
import functools
import logging
import os
import socket
import ssl
import threading
import weakref
from collections.abc import Awaitable, Callable
from typing import Any

import dask.config
from distributed.comm import core
from distributed.comm.addressing import parse_host_port, unparse_host_port
from distributed.comm.registry import Backend
from distributed.comm.utils import ensure_concrete_host, from_frames, to_frames
from distributed.utils import ensure_ip, ensure_memoryview, get_ip

from ._native import Buffer
from ._vouching import vouch
from .channels import lend
from .endpoint import Endpoint, Stream
from .errors import Error
from .runtime import Runtime

Frames = list[Buffer]

_PREFIX = "verbline://"
_NAME = "dask"
# Dask's own threads need the cores, and it limits the size of no message.
_DEFAULTS = {"spin": 0, "max_message_bytes": 1 << 40}
# It keeps nobody out, but has the endpoint encrypted. Dask's certificates then prove who is at its ends.
_PUBLIC_SECRET = "Dask's certificates vouch for this endpoint"
_VOUCHING_SECONDS = 30

runtimes: weakref.WeakSet[Runtime] = weakref.WeakSet()
"""One for each listener and one for dialling, for their metrics(). Each is closed after its last use."""
_comms: weakref.WeakSet["VerblineComm"] = weakref.WeakSet()
_dialler: dict[tuple[int, bool], "_SharedRuntime"] = {}  # by process, for the sake of fork, and by use of TLS
_lock = threading.RLock()
os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


def replace_links() -> None:
    """Breaks the link under every comm of this process, as a drill."""
    with _lock:
        comms = list(_comms)
    for comm in comms:
        comm.endpoint.replace_link()


def _settings() -> dict[str, Any]:
    settings = dask.config.get("distributed.comm.verbline", {})
    settings = _DEFAULTS | {name.replace("-", "_"): value for name, value in settings.items()}
    if isinstance(settings.get("secret"), int):  # Dask makes a number of one that is all digits
        settings["secret"] = str(settings["secret"])
    return dict(settings)


def _has_proof(settings: dict[str, Any]) -> bool:
    return any(settings.get(name) is not None for name in ("secret", "keys", "tls"))


def _new_runtime(vouches: bool) -> Runtime:
    settings = {name: value for name, value in _settings().items() if name != "transport"}
    if vouches and not _has_proof(settings):
        settings["secret"] = _PUBLIC_SECRET
    runtime = Runtime(**settings)
    runtimes.add(runtime)
    return runtime


class _SharedRuntime:
    """It is closed once its listener and its comms are. A collection may come much later than that."""

    def __init__(self, vouches: bool) -> None:
        self.runtime, self.users, self._owner = _new_runtime(vouches), 1, os.getpid()

    def acquire(self) -> bool:
        """False if it is closing already."""
        with _lock:
            self.users += self.users != 0
            return self.users != 0

    def release(self) -> None:
        with _lock:
            self.users -= 1
            if self.users or os.getpid() != self._owner:
                return
        # A close waits for peers, which Dask's loop must not. An exiting interpreter closes it without us.
        with contextlib.suppress(RuntimeError):
            threading.Thread(target=self._close, name="verbline", daemon=True).start()

    def _close(self) -> None:
        with contextlib.suppress(Error):  # Dask reports what an aborted comm has cost it.
            self.runtime.close()


def _acquire_dialler(vouches: bool) -> _SharedRuntime:
    with _lock:
        dialler = _dialler.get((os.getpid(), vouches))
        if dialler is None or not dialler.acquire():
            dialler = _dialler[os.getpid(), vouches] = _SharedRuntime(vouches)
        return dialler


def _reserve_address(host: str, held: contextlib.ExitStack) -> str:
    """Dask tells comms apart by address, but not every transport has a port on the dialling side."""
    ip = get_ip(ensure_ip(host))
    reserved = held.enter_context(socket.socket(socket.AF_INET6 if ":" in ip else socket.AF_INET))
    reserved.bind((ip, 0))
    return f"{_PREFIX}{unparse_host_port(ip, reserved.getsockname()[1])}"


def _native_address(host: str, port: int) -> str:
    transport = _settings().get("transport")
    return f"{transport + '://' if transport else ''}{f'[{host}]' if ':' in host else host}:{port}"


def _context_in(arguments: dict[str, Any]) -> ssl.SSLContext | None:
    """Of Dask's Security object. Raises unless the comm will be as well encrypted as that asks."""
    context: ssl.SSLContext | None = arguments.get("ssl_context")
    if context is None and not arguments.get("require_encryption"):
        return None
    settings = _settings()
    if context is None and not _has_proof(settings):
        raise RuntimeError(
            "Dask's configuration requires encryption; give its Security certificates, or set "
            "distributed.comm.verbline.secret"
        )
    if settings.get("encryption", "automatic") != "automatic":
        raise RuntimeError("Dask's Security asks for encryption; unset distributed.comm.verbline.encryption")
    return context


class VerblineComm(core.Comm):
    def __init__(
        self,
        stream: Stream[Frames, Frames],
        local: str,
        peer: str,
        deserialize: bool,
        release: Callable[[], object],
    ) -> None:
        super().__init__(deserialize=deserialize)
        self._stream, self._local_addr, self._peer_addr = stream, local, peer
        self.endpoint = stream.peer
        self._closed = False
        self._end = weakref.finalize(self, self._end_stream, stream, release)
        with _lock:
            _comms.add(self)

    @staticmethod
    def _end_stream(stream: Stream[Frames, Frames], release: Callable[[], object]) -> None:
        with contextlib.suppress(Error):  # in a child of fork
            stream.finish()
            stream.close()
            stream.peer.close()
        release()

    @property
    def local_address(self) -> str:
        return self._local_addr

    @property
    def peer_address(self) -> str:
        return self._peer_addr

    def _closed_by(self, error: Error) -> Exception:
        self.abort()
        closed: Exception = core.CommClosedError(f"in {self!r}: {error}")
        return closed

    def _check_open(self) -> None:
        if self._closed:
            raise core.CommClosedError(f"{self!r} is closed")

    async def read(self, deserializers: Any = None) -> Any:
        self._check_open()
        try:
            frames = [memoryview(frame) for frame in await self._stream.receive_async()]  # type: ignore[arg-type]
            return await from_frames(frames, self.deserialize, deserializers, self.allow_offload)
        except Error as error:
            raise self._closed_by(error) from error
        except EOFError as error:
            self.abort()
            raise core.CommClosedError("aborted stream on truncated data") from error

    async def write(self, msg: Any, serializers: Any = None, on_error: str = "message") -> int:
        self._check_open()
        frames = await to_frames(
            msg,
            allow_offload=self.allow_offload,
            serializers=serializers,
            on_error=on_error,
            context={"sender": self.local_info, "recipient": self.remote_info, **self.handshake_options},
            frame_split_size=1 << 30,  # the parts of a frame would have to be joined by a copy
        )
        views = [ensure_memoryview(frame) for frame in frames]
        try:
            # Dask counts on a write that never waits for the reader, and does not change what it has written.
            self._stream._sender.send_regardless([lend(view) for view in views])
        except Error as error:
            raise self._closed_by(error) from error
        return sum(view.nbytes for view in views)

    async def close(self) -> None:
        was_open, self._closed = not self._closed, True
        try:
            if was_open:
                with contextlib.suppress(Error):  # the process may exit next, without lingering
                    await self._stream.flush_async(timeout=1)
        finally:
            self.abort()

    def abort(self) -> None:
        self._closed = True
        self._end()

    def closed(self) -> bool:
        return self._closed or self.endpoint.state not in ("connected", "recovering")


class VerblineConnector(core.Connector):
    async def connect(self, address: str, deserialize: bool = True, **arguments: Any) -> VerblineComm:
        context = _context_in(arguments)
        host, port = parse_host_port(address)
        with contextlib.ExitStack() as held:
            dialler = _acquire_dialler(context is not None)
            held.callback(dialler.release)
            local = _reserve_address(host, held)
            stream = await self._open(dialler.runtime.connect(_native_address(host, port)), local, address)
            if context is not None:
                await self._vouch(stream, context, arguments.get("server_hostname") or host)
            release = held.pop_all().close
        return VerblineComm(stream, local, _PREFIX + address, deserialize, release)

    @staticmethod
    async def _vouch(stream: Stream[Frames, Frames], context: ssl.SSLContext, host: str) -> None:
        try:
            await vouch(stream, context, host)
        except ssl.SSLError as error:
            stream.peer.close(1)  # The alert has yet to leave.
            raise core.FatalCommClosedError(f"TLS with {host} failed: {error}") from error
        except BaseException as error:
            stream.peer.close(0)
            if not isinstance(error, Error):
                raise
            raise core.CommClosedError(str(error)) from error

    @staticmethod
    async def _open(endpoint: Endpoint, local: str, address: str) -> Stream[Frames, Frames]:
        try:
            await endpoint.wait_connected_async()
            return endpoint.stream(_NAME, Frames, Frames, {"from": local, "to": _PREFIX + address})
        except BaseException as error:
            endpoint.close(0)
            if not isinstance(error, Error):
                raise
            is_final = error.code in ("refused", "version_mismatch")
            raise (core.FatalCommClosedError if is_final else core.CommClosedError)(str(error)) from error


class VerblineListener(core.Listener):
    prefix = _PREFIX

    def __init__(
        self,
        address: str,
        comm_handler: Callable[[VerblineComm], Awaitable[None]],
        deserialize: bool = True,
        allow_offload: bool = True,
        default_host: str | None = None,
        default_port: int = 0,
        **arguments: Any,
    ) -> None:
        self._context = _context_in(arguments)
        self.ip, self.port = parse_host_port(address, default_port)
        self.ip = self.ip or "0.0.0.0"
        self.comm_handler, self.default_host = comm_handler, default_host
        self.deserialize, self.allow_offload = deserialize, allow_offload
        self._held = contextlib.ExitStack()
        self._handshaking: set[VerblineComm] = set()

    async def start(self) -> None:
        shared = _SharedRuntime(self._context is not None)
        self._held.callback(shared.release)
        try:
            listener = self._held.enter_context(shared.runtime.listen(_native_address(self.ip, self.port)))
        except Error as error:
            self.stop()
            raise OSError(errno.EADDRINUSE if error.code == "address_in_use" else None, str(error)) from error
        # As on TCP, Dask learns from its next read or write that a peer has left.
        serve = functools.partial(self._serve, shared)
        self._held.enter_context(shared.runtime.accept(_NAME, Frames, Frames, serve, cancel_when_left=False))
        self.port = int(listener.address.split(",")[0].rpartition(":")[2].partition("/")[0])

    def stop(self) -> None:
        self._held.close()

    def abort_handshaking_comms(self) -> None:
        while self._handshaking:
            self._handshaking.pop().abort()

    async def _serve(self, shared: _SharedRuntime, stream: Stream[Frames, Frames]) -> None:
        local, peer = stream.metadata["to"], stream.metadata["from"]
        if not shared.acquire():
            return
        comm = VerblineComm(stream, local, peer, self.deserialize, shared.release)
        comm.allow_offload = self.allow_offload
        self._handshaking.add(comm)
        try:
            if self._context is not None:
                await asyncio.wait_for(vouch(stream, self._context, None), _VOUCHING_SECONDS)
            await self.on_connection(comm)
        except core.CommClosedError:
            return
        except (ssl.SSLError, Error, TimeoutError) as error:
            logging.getLogger("verbline").warning("TLS with %s failed: %r", stream.peer.peer_address, error)
            comm.abort()
            return
        finally:
            self._handshaking.discard(comm)
        await self.comm_handler(comm)

    def get_host_port(self) -> tuple[str, int]:
        return self.ip, self.port

    @property
    def listen_address(self) -> str:
        return f"{_PREFIX}{unparse_host_port(self.ip, self.port)}"

    @property
    def contact_address(self) -> str:
        return f"{_PREFIX}{unparse_host_port(ensure_concrete_host(self.ip, self.default_host), self.port)}"


class VerblineBackend(Backend):
    def get_connector(self) -> VerblineConnector:
        return VerblineConnector()

    def get_listener(
        self, loc: str, handle_comm: Any, deserialize: bool, **arguments: Any
    ) -> VerblineListener:
        return VerblineListener(loc, handle_comm, deserialize, **arguments)

    def get_address_host(self, loc: str) -> Any:
        return parse_host_port(loc)[0]

    def get_address_host_port(self, loc: str) -> Any:
        return parse_host_port(loc)

    def resolve_address(self, loc: str) -> Any:
        host, port = parse_host_port(loc)
        return unparse_host_port(ensure_ip(host), port)

    def get_local_address_for(self, loc: str) -> Any:
        return unparse_host_port(get_ip(ensure_ip(parse_host_port(loc)[0])), None)
