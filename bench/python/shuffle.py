"""Shuffles a second: Dask turns the rows of an array of --size bytes into columns, on two workers.

With a --size below 1 MiB it runs so many small tasks instead, each of which needs another's result.
"""

import logging
import math
import operator
import time

import dask.array
from common import parse, report
from distributed import Client, LocalCluster, wait

CHUNKS = 8

if __name__ == "__main__":
    options = parse(["verbline", "tcp"], __doc__)
    side = math.isqrt(options.size // 8)
    cluster = LocalCluster(
        protocol=options.library,
        host="127.0.0.1",
        n_workers=2,
        threads_per_worker=1,
        memory_limit=0,
        dashboard_address="127.0.0.1:0",
        silence_logs=logging.ERROR,
    )
    with cluster, Client(cluster) as client:
        rows = dask.array.random.random((side, side), chunks=(side // CHUNKS, side)).persist()
        total = float(rows.sum().compute())

        def shuffle() -> float:
            start = time.perf_counter()
            columns = rows.rechunk((side, side // CHUNKS)).persist()
            wait(columns)
            seconds = time.perf_counter() - start
            if not math.isclose(float(columns.sum().compute()), total):
                raise RuntimeError("the shuffle changed the array")
            del columns
            while sum(map(len, client.has_what().values())) > CHUNKS:  # or the next would find it done
                time.sleep(0.01)
            return seconds

        def small_tasks() -> float:
            start = time.perf_counter()
            firsts = client.map(operator.neg, range(options.size // 2), pure=False)
            if sum(client.gather(client.map(operator.sub, firsts, firsts[::-1]))) != 0:
                raise RuntimeError("a task gave a wrong result")
            return time.perf_counter() - start

        work = shuffle if options.size >= 1 << 20 else small_tasks
        work()
        times = [work()]
        while sum(times) < options.seconds:
            times.append(work())
        report(len(times) / sum(times))
