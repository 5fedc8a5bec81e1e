"""Runs a function as each rank of a job, in processes that are forked from the test."""

import datetime
import multiprocessing
import os
import tempfile
import traceback

import torch
import torch.distributed as dist


def run_ranks(size, body, *, backend="verbline", timeout=60):
    """Gives what each returns, or None for one that has ended without a word."""
    context = multiprocessing.get_context("fork")

    def main(rank, folder, pipe):
        try:
            torch.set_num_threads(1)
            limit = datetime.timedelta(seconds=timeout)
            dist.init_process_group(backend, f"file://{folder}/store", limit, size, rank)
            # A failure ends what the others are still doing too, so none may begin before all are set up.
            started = dist.FileStore(f"{folder}/started", -1)
            started.set(str(rank), "")
            started.wait([str(other) for other in range(size)], limit)
            result = body(rank)
            dist.destroy_process_group()
            pipe.send((result, None))
        except BaseException:
            pipe.send((None, traceback.format_exc()))
        os._exit(0)

    with tempfile.TemporaryDirectory() as folder:
        processes, pipes = [], []
        for rank in range(size):
            ours, theirs = context.Pipe(duplex=False)
            processes.append(context.Process(target=main, args=(rank, folder, theirs), daemon=True))
            processes[-1].start()
            theirs.close()
            pipes.append(ours)
        try:
            outcomes = [outcome_of(pipe) for pipe in pipes]
        finally:
            for process in processes:
                process.kill()
                process.join()
    assert not any(failure for _, failure in outcomes), "\n".join(failure or "" for _, failure in outcomes)
    return [result for result, _ in outcomes]


def outcome_of(pipe):
    try:
        return pipe.recv()
    except EOFError:
        return None, None
