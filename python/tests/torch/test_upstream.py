"""torch's own distributed tests. With ALL_OF_TORCH set it runs every one, and otherwise a slice."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

SLICE = [
    "test_DistributedDataParallelCPU",
    "test_all_gather_object_subgroup",
    "test_all_reduce_full_group_product",
    "test_batch_isend_irecv_gloo",
    "test_broadcast",
    "test_isend",
    "test_scatter",
    "test_send_recv_any_source",
]


# These compare the backend's name with "gloo", or an error with Gloo's own sentence.
GLOO_ONLY = {
    "test_get_backend",
    "test_monitored_barrier_gloo",
    "test_monitored_barrier_gloo_rank_0_timeout",
    "test_monitored_barrier_gloo_subgroup",
}


def outcomes(backend, names):
    command = [sys.executable, Path(__file__).with_name("upstream.py"), backend, *names]
    return json.loads(subprocess.check_output(command, text=True).splitlines()[-1])


@pytest.mark.timeout(3600)
def test_what_passes_on_gloo_passes_here():
    names = SLICE
    if "ALL_OF_TORCH" in os.environ:
        names = [name for name, outcome in outcomes("gloo", []).items() if outcome == "passed"]
        names = sorted(set(names) - GLOO_ONLY)
    ours = outcomes("verbline", names)
    print("Skipped, since they name other backends:", [name for name in names if ours[name] == "skipped"])
    assert [name for name in names if ours[name] == "failed"] == []
    assert all(ours[name] == "passed" for name in SLICE)
