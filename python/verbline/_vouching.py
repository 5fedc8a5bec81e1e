"""Proves the two ends of a stream to each other with an ssl.SSLContext, whose keys cannot be read out.

The contexts shake hands over the stream, and each side then says which endpoint it sees. A relay between them
would have one endpoint to each, so if the two agree, the endpoint's own encryption reaches the proved peer.
"""

import contextlib
import hmac
import ssl
from collections.abc import Callable
from typing import Any, TypeVar

from .endpoint import Stream

T = TypeVar("T")

_MOST_FLIGHTS = 8
_MOST_BYTES = 1 << 20  # of one flight


class _Conversation:
    def __init__(self, stream: Stream[Any, Any], context: ssl.SSLContext, host: str | None) -> None:
        self._stream = stream
        self._incoming, self._outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        name = host if context.check_hostname else None
        self.tls = context.wrap_bio(self._incoming, self._outgoing, host is None, name)

    async def run(self, step: Callable[[], T]) -> T:
        for _ in range(_MOST_FLIGHTS):
            try:
                with contextlib.suppress(ssl.SSLWantReadError):
                    return step()
            finally:  # Also after a failure, since an alert tells the peer why.
                if self._outgoing.pending:
                    await self._stream.send_async([self._outgoing.read()])
            flight = [memoryview(part) for part in await self._stream.receive_async()]
            if sum(part.nbytes for part in flight) > _MOST_BYTES:
                break
            self._incoming.write(b"".join(flight))
        raise ssl.SSLError(ssl.SSL_ERROR_SSL, "the peer's TLS handshake is too long")


async def vouch(stream: Stream[Any, Any], context: ssl.SSLContext, dialled_host: str | None) -> None:
    """For a stream of lists of Buffers that nothing has used yet. Raises ssl.SSLError or Error."""
    conversation = _Conversation(stream, context, dialled_host)
    tls = conversation.tls
    ours = b"verbline endpoint " + stream.peer._endpoint.channel_binding()
    await conversation.run(tls.do_handshake)
    if dialled_host is not None:
        await conversation.run(lambda: tls.write(ours))
    if not hmac.compare_digest(await conversation.run(tls.read), ours):
        raise ssl.SSLError(ssl.SSL_ERROR_SSL, "somebody between the two ends is decrypting their traffic")
    if dialled_host is None:
        await conversation.run(lambda: tls.write(ours))
