"""shuffle.py SCHEDULER SIDE SCHEME: shuffles an array on two workers while the links break every 50 ms."""

import sys
import threading
import time

import dask.array
import numpy
from distributed import Client, get_task_stream

import verbline.dask


def begin_drill(every):
    def drill():
        while not verbline.dask.drill_is_over.wait(every):
            verbline.dask.replace_links()

    verbline.dask.drill_is_over = threading.Event()
    threading.Thread(target=drill, daemon=True).start()


def end_drill():
    verbline.dask.drill_is_over.set()
    lines = [line.split() for runtime in verbline.dask.runtimes for line in runtime.metrics().splitlines()]
    recoveries = sum(int(line[1]) for line in lines if line[0].startswith("verbline_recoveries_total{"))
    return recoveries, {comm.endpoint.peer_address.partition(":")[0] for comm in list(verbline.dask._comms)}


def shuffle(scheduler, side, scheme, every=0.05):
    with Client(scheduler) as client:
        client.wait_for_workers(2)
        workers = set(client.nthreads())
        client.run(begin_drill, every)
        client.run_on_scheduler(begin_drill, every)
        began, rounds, runs = time.monotonic(), 0, []
        while rounds == 0 or time.monotonic() < began + 1:
            rounds += 1
            # Dask's guess at a worker's clock can put old tasks in this stream, so each round has new keys.
            numbers = dask.array.arange(rounds, side * side + rounds, chunks=side * side // 8)
            with get_task_stream(client) as stream:
                result = numbers.reshape(side, side).rechunk((side, side // 8)).T.compute()
            assert (result == numpy.arange(side * side).reshape(side, side).T + rounds).all()
            runs += stream.data
            keys = [task["key"] for task in stream.data]
            assert len(keys) == len(set(keys)), "a task ran again"
            while client.run_on_scheduler(lambda dask_scheduler: len(dask_scheduler.tasks)):
                time.sleep(0.01)
        drills = [*client.run(end_drill).values(), client.run_on_scheduler(end_drill)]
        assert {task["status"] for task in runs} == {"OK"}
        assert {task["worker"] for task in runs} == workers == set(client.nthreads())
        assert not [event for _, event in client.get_events("all") if event.get("action") == "remove-worker"]
        assert all(recoveries > 0 and schemes == {scheme} for recoveries, schemes in drills), drills
        recoveries = sum(count for count, _ in drills)
        print(f"{rounds} shuffles, {len(runs)} tasks, {recoveries} recoveries over {scheme}")


if __name__ == "__main__":
    shuffle(sys.argv[1], int(sys.argv[2]), sys.argv[3])
