import collections

import numpy
import pytest
import torch

import verbline


@pytest.fixture
def runtime():
    with verbline.Runtime() as made:
        yield made


def channel(runtime, sent, received=None):
    mailbox = runtime.mailbox("tensors", received or sent)
    return runtime.connect(runtime.listen("127.0.0.1:0").address).outbox("tensors", sent), mailbox


def test_tensors_arrive_with_their_dtype_and_shape(runtime):
    outbox, mailbox = channel(runtime, torch.Tensor)
    for tensor in [
        torch.randn(300, 200).bfloat16().t(),
        torch.empty(0, 3),
        torch.tensor(True),
        torch.arange(10)[3::7],
        torch.randn(2, dtype=torch.complex64).conj(),
        torch.nn.Parameter(torch.ones(2)),
    ]:
        outbox.send(tensor)
        arrived = mailbox.receive(5)
        assert arrived.dtype == tensor.dtype and torch.equal(arrived, tensor)
    for refused in torch.ones(1, device="meta"), torch.ones(1).to_sparse(), numpy.ones(1):
        with pytest.raises(TypeError):
            outbox.send(refused)


def test_a_tensor_arrives_as_an_array(runtime):
    outbox, mailbox = channel(runtime, torch.Tensor, numpy.ndarray)
    outbox.send(torch.arange(6, dtype=torch.int16).reshape(2, 3))
    assert mailbox.receive(5).tolist() == [[0, 1, 2], [3, 4, 5]]


@pytest.mark.parametrize("prepare", [collections.OrderedDict, verbline.lend])
def test_weights_land_in_a_model(runtime, prepare):
    outbox, mailbox = channel(runtime, dict[str, torch.Tensor])
    trained, serving = torch.nn.Linear(200, 100), torch.nn.Linear(200, 100)
    outbox.send(prepare(trained.state_dict()))
    with pytest.raises(ValueError, match=r"target\['weight'\] is torch.float32 \(100, 3\)"):
        mailbox.receive_into(torch.nn.Linear(3, 100).state_dict(), 5)
    for bias in torch.zeros(1).expand(100), torch.zeros(100).to_sparse(), torch.zeros(100, device="meta"):
        with pytest.raises(ValueError, match=r"target\['bias'\]"):
            mailbox.receive_into({"weight": serving.weight, "bias": bias}, 5)
    assert not torch.equal(serving.weight, trained.weight)
    mailbox.receive_into(dict(serving.named_parameters()), 5)
    assert torch.equal(serving.weight, trained.weight) and torch.equal(serving.bias, trained.bias)


def test_pages_move_between_tensors(runtime):
    cache = torch.arange(8).bfloat16().repeat_interleave(2048).reshape(8, 2048)
    ours = torch.zeros_like(cache)
    peer = runtime.connect(runtime.listen("127.0.0.1:0").address)
    with runtime.share(cache, "read") as share:
        peer.read_pages(
            ours, share.remote, torch.arange(4)[::2], torch.tensor([7, 3], dtype=torch.int32), 4096
        ).wait(5)
        peer.read(ours, share.remote, torch.tensor([[4096], [5 * 4096], [4096]]).t()).wait(5)
        with pytest.raises(BufferError, match="contiguous"):
            peer.read(ours.t(), share.remote, [(0, 0, 1)])
    assert ours[:4, -1].tolist() == [7, 5, 3, 0]


def test_the_example_of_the_docs():
    trained, serving = torch.nn.Linear(2, 2), torch.nn.Linear(2, 2)
    with verbline.Runtime() as trainer, verbline.Runtime() as worker:
        updates = trainer.topic("weights", dict[str, torch.Tensor])
        peer = worker.connect(trainer.listen("127.0.0.1:0").address)
        weights = peer.subscribe("weights", dict[str, torch.Tensor])
        weights.wait_subscribed()
        updates.publish(trained.state_dict())
        weights.receive_into(serving.state_dict())
    assert torch.equal(serving.weight, trained.weight)
