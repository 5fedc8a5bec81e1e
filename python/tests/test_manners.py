"""The package does what a Python programmer expects of any library."""

import copy
import importlib.metadata
import pickle

import pytest

import verbline


def test_the_version_is_the_distributions():
    assert verbline.__version__ == importlib.metadata.version("verbline")


def test_errors_can_be_caught_by_their_kind(pair):
    pair.server.serve("call", int, int, lambda _: verbline.current_request().fail("no"))
    closed = pair.endpoint.outbox("box", int)
    closed.close()
    with verbline.Runtime(secret="sesame") as guarded:
        stranger = pair.client.connect(guarded.listen("127.0.0.1:0").address)
        for kinds, use in [
            ((verbline.TimedOutError, TimeoutError), lambda: pair.server.mailbox("box", int).receive(0)),
            (
                (verbline.TimedOutError, TimeoutError),
                lambda: pair.endpoint.caller("absent", int, int).call(0, 0),
            ),
            ((verbline.PeerError, ConnectionError), stranger.wait_connected),
            ((verbline.ClosedError,), lambda: closed.send(1)),
            ((verbline.RemoteError,), lambda: pair.endpoint.caller("call", int, int).call(0)),
            ((verbline.ConfigError, ValueError), lambda: pair.client.connect("no address")),
        ]:
            with pytest.raises(verbline.Error) as raised:
                use()
            assert all(isinstance(raised.value, kind) for kind in kinds)


@pytest.mark.parametrize("code", verbline.Errc)
def test_an_error_survives_a_copy_and_a_pickle(code):
    error = verbline.Error(code, "what went wrong", may_have_run=True)
    for other in (error, copy.copy(error), pickle.loads(pickle.dumps(error))):
        assert (type(other), other.code, str(other)) == (type(error), code, "what went wrong")
        assert other.may_have_run
