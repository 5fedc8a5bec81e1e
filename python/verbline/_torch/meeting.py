"""How the ranks of a group find each other through torch's store, and the runtime that all groups share."""

import contextlib
import ipaddress
import os
import secrets
import socket
import threading
from typing import Any

from .. import _native
from ..errors import Error
from ..runtime import Listener, Runtime

_CONNECT_TIMEOUT = 300  # The ranks have just met at the store, but one may be slow to go on.


class SharedRuntime:
    """It lives for as long as any group of this process does."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._listeners: dict[str, Listener] = {}
        self._users = 0
        self.runtime: Runtime | None = None

    def acquire(self, host: str) -> tuple[Runtime, str]:
        """Also gives the address at which it listens on that host."""
        with self._lock:
            if self.runtime is None:
                settings: dict[str, Any] = {"connect_timeout": _CONNECT_TIMEOUT}
                if "VERBLINE_SECRET" in os.environ:
                    settings["secret"] = os.environ["VERBLINE_SECRET"]
                self.runtime = Runtime(**settings)
            if host not in self._listeners:
                scheme = f"{name}://" if (name := os.environ.get("VERBLINE_TRANSPORT")) else ""
                self._listeners[host] = self.runtime.listen(
                    f"{scheme}[{host}]:0" if ":" in host else f"{scheme}{host}:0"
                )
            self._users += 1
            return self.runtime, self._listeners[host].address

    def release(self) -> None:
        with self._lock:
            self._users -= 1
            if self._users != 0 or self.runtime is None:
                return
            runtime, self.runtime, self._listeners = self.runtime, None, {}
        with contextlib.suppress(Error):  # The ranks that needed what was lost have failed already.
            runtime.close()


_shared: dict[int, SharedRuntime] = {}  # by process, for the sake of fork


def shared_runtime() -> SharedRuntime:
    return _shared.setdefault(os.getpid(), SharedRuntime())


def meet(store: Any, rank: int, size: int) -> _native.Communicator:
    """The caller releases the shared runtime once it has closed the result."""
    attempt = (store.add("verbline/arrivals", 1) - 1) // size  # A store may outlive a group of the same name.

    def exchange(subject: str, text: str) -> list[str]:
        store.set(f"verbline/{attempt}/{subject}/{rank}", text)
        return [store.get(f"verbline/{attempt}/{subject}/{each}").decode() for each in range(size)]

    host = _own_host(store)
    places = [
        each.split() for each in exchange("place", f"{socket.gethostname()} {host} {secrets.token_hex(8)}")
    ]
    if "VERBLINE_HOST" not in os.environ:
        host = _agreed_host(host, places, has_network_store=_host_of(store) is not None)
    runtime, address = shared_runtime().acquire(host)
    try:
        return _native.Communicator(
            runtime._native, f"torch.{places[0][2]}", rank, exchange("address", address)
        )
    except BaseException:
        shared_runtime().release()
        raise


def _host_of(store: Any) -> str | None:
    while hasattr(store, "underlying_store"):
        store = store.underlying_store
    return getattr(store, "host", None)


def _own_host(store: Any) -> str:
    try:
        return os.environ.get("VERBLINE_HOST") or _source_towards(_host_of(store) or socket.gethostname())
    except OSError:
        return "127.0.0.1"


def _agreed_host(ours: str, places: list[list[str]], *, has_network_store: bool) -> str:
    """The store's own host may know itself only by a loopback address, and a file needs no network."""
    if len({name for name, _, _ in places}) == 1 and not has_network_store:
        return "127.0.0.1"
    afar = [host for _, host, _ in places if not _is_loopback(host)]
    return _source_towards(afar[0]) if afar and _is_loopback(ours) else ours


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:  # It is a name from VERBLINE_HOST.
        return False


def _source_towards(host: str) -> str:
    """The local address that the routing table chooses. No packet is sent."""
    family, kind, _, _, address = min(
        socket.getaddrinfo(host, 9, type=socket.SOCK_DGRAM), key=lambda each: each[0]
    )
    with socket.socket(family, kind) as probe:
        probe.connect(address)
        return str(probe.getsockname()[0])
