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
        "BACKEND": sys.argv[1],
        "WORLD_SIZE": "3",
        "OMP_NUM_THREADS": "1",
        "GLOO_SOCKET_IFNAME": "lo",
    }

# They import this only for its TestCase, and conda-forge's PyTorch does not bring it.
sys.modules["expecttest"] = types.SimpleNamespace(TestCase=unittest.TestCase)

import torch.multiprocessing  # noqa: E402
from torch.testing._internal import common_distributed  # noqa: E402

for feature in "ddp", "subgroup":
    common_distributed.DistTestCases.backend_feature[feature].add("verbline")
common_distributed.DistTestCases.backend_feature["plugin"].add("verbline")

import verbline.torch  # noqa: E402

verbline.torch.register()

from torch.testing._internal.distributed import distributed_test  # noqa: E402

distributed_test.BACKEND = os.environ["BACKEND"]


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
