"""Runs torch's own distributed tests on one backend: upstream.py BACKEND [TEST...]

It prints the outcome of each as JSON. They come from torch.testing._internal.distributed.distributed_test.
"""

import json
import os
import sys
import tempfile
import types
import unittest

if __name__ == "__main__":
    os.environ |= {
        "BACKEND": "gloo",
        "WORLD_SIZE": "3",
        "OMP_NUM_THREADS": "1",
        "GLOO_SOCKET_IFNAME": "lo",
    }

# They import this only for its TestCase, and conda-forge's PyTorch does not bring it.
sys.modules["expecttest"] = types.SimpleNamespace(TestCase=unittest.TestCase)

import torch.distributed  # noqa: E402
import torch.multiprocessing  # noqa: E402
from torch.testing._internal.distributed import distributed_test  # noqa: E402


# Many of them run only where they are told "gloo", so that name is made to mean the backend under test.
def redirected(make):
    def call(*arguments, **named):
        if named.get("backend") == "gloo":
            named["backend"] = sys.argv[1]
        return make(*arguments, **named)

    return call


torch.distributed.init_process_group = redirected(torch.distributed.init_process_group)
torch.distributed.new_group = redirected(torch.distributed.new_group)


class Suite(distributed_test.TestDistBackend, distributed_test.DistributedTest._DistTestBase):
    def setUp(self):
        super().setUp()
        self._start_processes(torch.multiprocessing.get_context("fork").Process)


def outcome_of(name):
    result = unittest.TestResult()
    unittest.TestSuite([Suite(name)]).run(result)
    for _, report in result.errors + result.failures:
        print(name, report[-1500:], file=sys.stderr)
    return "skipped" if result.skipped else "passed" if result.wasSuccessful() else "failed"


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.environ["TEMP_DIR"] = folder
        outcomes = {
            name: outcome_of(name) for name in sys.argv[2:] or unittest.TestLoader().getTestCaseNames(Suite)
        }
    print(json.dumps(outcomes))
