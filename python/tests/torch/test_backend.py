import datetime
import os
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
from ranks import run_ranks

ROOT = Path(__file__).resolve().parents[3]
DTYPES = [
    torch.float32,
    torch.float64,
    torch.float16,
    torch.bfloat16,
    torch.int8,
    torch.uint8,
    torch.int32,
    torch.int64,
]


@pytest.mark.parametrize("transport", ["", "tcp"])
def test_reductions_agree_with_torch_for_every_dtype(transport, monkeypatch):
    monkeypatch.setenv("VERBLINE_TRANSPORT", transport)
    folds = {"SUM": torch.add, "PRODUCT": torch.mul, "MIN": torch.minimum, "MAX": torch.maximum}

    def of_rank(rank, dtype, count):
        generator = torch.Generator().manual_seed(rank)
        if dtype.itemsize == 2:  # Any bits, so that subnormals, infinities and NaNs are among them.
            return torch.randint(-32768, 32768, (count,), dtype=torch.int16, generator=generator).view(dtype)
        return (torch.randn(count, generator=generator) * 40).to(dtype)

    def body(rank):
        for dtype in DTYPES:
            for count in 3, 200_001:
                for name, fold in folds.items():
                    tensor = of_rank(rank, dtype, count)
                    dist.all_reduce(tensor, getattr(dist.ReduceOp, name))
                    expected = fold(of_rank(0, dtype, count), of_rank(1, dtype, count))
                    torch.testing.assert_close(tensor, expected, rtol=0, atol=0, equal_nan=True)

    run_ranks(2, body)


def test_views_futures_objects_and_subgroups():
    def body(rank):
        matrix = torch.arange(6.0).reshape(2, 3) * (rank + 1)
        future = dist.all_reduce(matrix.t(), async_op=True).get_future()
        assert torch.equal(future.wait()[0], torch.arange(6.0).reshape(2, 3).t() * 6)
        names = [None] * 3
        dist.all_gather_object(names, f"rank {rank}")
        assert names == ["rank 0", "rank 1", "rank 2"]
        pair, number = dist.new_group([0, 2]), torch.tensor([rank + 1])
        if rank != 1:
            dist.all_reduce(number, group=pair)
        whole, part = torch.empty(6), torch.empty(2)
        dist.all_gather_into_tensor(whole, torch.full((2,), float(rank)))
        dist.reduce_scatter_tensor(part, whole)
        assert part.tolist() == [3 * rank] * 2
        if rank == 0:
            assert {dist.recv(part), dist.recv(part)} == {1, 2}
        else:
            work = dist.isend(part, 0)
            assert work.wait() and work.is_completed()
        return number.item()

    assert run_ranks(3, body) == [4, 2, 4]


def test_it_shares_a_group_with_another_backend(monkeypatch):
    def body(rank):
        tensor = torch.ones(4)
        dist.all_reduce(tensor, async_op=True).wait()
        return tensor.tolist()

    monkeypatch.setattr(dist.ProcessGroup, "_get_backend_name", lambda _: "nccl")  # This build has none.
    assert run_ranks(2, body, backend="cpu:verbline") == [[2] * 4] * 2


def failure_of(call):
    with pytest.raises(dist.DistBackendError) as raised:
        call()
    return str(raised.value)


def test_a_killed_rank_is_named_by_all_the_others():
    def body(rank):
        dist.barrier()
        if rank == 1:
            os.kill(os.getpid(), signal.SIGKILL)
        return failure_of(lambda: [dist.all_reduce(torch.ones(1 << 20)) for _ in range(3)])

    def tolerant(rank):  # The barrier itself may see the death.
        try:
            return body(rank)
        except dist.DistBackendError as error:
            return str(error)

    first, killed, last = run_ranks(3, tolerant)
    assert killed is None and "rank 1 is lost" in first and "rank 1 is lost" in last


def test_ranks_that_disagree_are_all_told():
    def body(rank):
        return failure_of(lambda: dist.all_reduce(torch.ones(8, dtype=torch.int32 if rank == 2 else None)))

    assert all("8 int32" in text and "8 float32" in text for text in run_ranks(3, body))


def test_a_time_out_names_the_late_rank():
    def body(rank):
        time.sleep(3 * rank)
        return failure_of(
            lambda: dist.all_reduce(torch.ones(1), async_op=True).wait(datetime.timedelta(seconds=0.2))
        )

    assert all("waiting for rank 1" in text for text in run_ranks(2, body))


def test_a_tensor_on_another_device_says_what_to_write():
    def body(_):
        with pytest.raises(ValueError, match="cpu:verbline,cuda:nccl"):
            dist.all_reduce(torch.ones(1, device="meta"))

    run_ranks(1, body)


def test_training_through_broken_links_gives_the_same_weights():
    def train(**settings):
        command = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr", "127.0.0.1"]
        command += ["--nproc-per-node", "3", ROOT / "examples/train.py"]
        output = subprocess.check_output(command, env=os.environ | settings, text=True, timeout=280)
        return re.findall(r"weights (\w+), (\d+) recoveries", output)

    calm = train()
    stormy = train(BREAK_LINKS_MS="50", VERBLINE_TRANSPORT="tcp", VERBLINE_SECRET="sesame")
    assert len(calm) == len(stormy) == 3 and len({weights for weights, _ in calm + stormy}) == 1
    assert all(int(recoveries) >= 5 for _, recoveries in stormy)


def test_a_callback_may_wait_for_a_further_collective():
    def again(future):
        return dist.all_reduce(future.value()[0], async_op=True).get_future().wait()

    def body(rank):
        time.sleep(0.2 * rank)  # So that rank 0's callback runs on the backend's own thread.
        assert dist.all_reduce(torch.ones(1), async_op=True).get_future().then(again).wait()[0] == 4

    run_ranks(2, body)
