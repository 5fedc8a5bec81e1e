"""Typed messages, calls, streams and transfers over RDMA, shared memory and TCP, once and in order.

The names follow the C++ ones, times are seconds, and None as a timeout means no limit. A failure raises
Error. Every object may be used from any thread. A call that waits releases the GIL and answers Ctrl-C, and
has a twin for asyncio whose name ends in _async.
"""

from ._base.conversions import Pickled
from ._base.options import Encryption, Timeouts, Tls
from ._life import Registration
from ._native import Buffer, __version__
from .calls import Caller
from .channels import Outbox, lend
from .endpoint import Endpoint, EndpointStats, State, Stream
from .errors import ClosedError, ConfigError, Errc, Error, PeerError, RemoteError, TimedOutError
from .groups import Balance, Group
from .mailboxes import Mailbox
from .runtime import Listener, Runtime
from .services import Request, current_request
from .topics import Subscription, Topic, WhenSlow
from .transfers import RemoteMemory, Share, Transfer
from .types import float32, int8, int16, int32, register_codec, uint8, uint16, uint32, uint64

__all__ = [
    "Balance", "Buffer", "Caller", "ClosedError", "ConfigError", "Encryption", "Endpoint", "EndpointStats",
    "Errc", "Error", "Group", "Listener", "Mailbox", "Outbox", "PeerError", "Pickled", "Registration",
    "RemoteError", "RemoteMemory", "Request", "Runtime", "Share", "State", "Stream", "Subscription",
    "TimedOutError", "Timeouts", "Tls", "Topic", "Transfer", "WhenSlow", "__version__", "current_request",
    "float32", "int16", "int32", "int8", "lend", "register_codec", "uint16", "uint32", "uint64", "uint8",
]  # fmt: skip
