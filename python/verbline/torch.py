"""The backend "verbline" of torch.distributed, for CPU tensors. torch finds it through an entry point."""

import datetime
import math
import os
import threading
import weakref
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist
from torch._C._distributed_c10d import Backend as TorchBackend

from . import _native
from ._torch.meeting import meet, shared_runtime
from ._torch.tensors import Operands, reduction_of
from ._torch.work import Driver, Work, as_torch_error, wait_for
from .errors import Error
from .runtime import Runtime

__all__ = ["register", "runtime"]

Tensors = list[Any]
_ANY_RANK = -1


def register() -> None:
    """Makes the name known to torch. It calls this by itself, if the package is installed."""
    if "VERBLINE" not in dist.Backend._plugins:
        dist.Backend.register_backend("verbline", _create, extended_api=True, devices=["cpu"])


def runtime() -> Runtime:
    """The runtime of this process's groups, for its metrics, status and endpoints."""
    if (shared := shared_runtime().runtime) is None:
        raise Error("closed", 'there is no process group with the backend "verbline"')
    return shared


def _create(terms: Any, _options: Any) -> Any:
    backend = _Backend(terms.store, terms.group_rank, terms.group_size, terms.timeout)
    shares_the_group = terms.process_group._get_backend_name() not in ("custom", "verbline", "undefined")
    return backend if shares_the_group else _Group(terms.store, backend)


def _close_in(process: int, ranks: _native.Communicator) -> None:
    if os.getpid() == process:
        ranks.close()


def _only(tensors: Tensors) -> Any:
    if len(tensors) != 1:
        raise ValueError("verbline takes one tensor for each process")
    return tensors[0]


class _Backend(TorchBackend):
    """Its methods are those that torch calls, with the arguments that it gives."""

    # Left to torch, each of these would ask this class for itself until the stack ran out.
    supports_coalescing = supports_splitting = supports_time_estimate = False
    supports_shrinking = supports_reconfigure = supports_window = False
    options = None

    def __init__(self, store: Any, rank: int, size: int, timeout: datetime.timedelta) -> None:
        super().__init__(rank, size)
        self._rank, self._size, self._timeout = rank, size, timeout.total_seconds()
        self._ranks = meet(store, rank, size)
        weakref.finalize(self, _close_in, os.getpid(), self._ranks)  # also at exit, before the runtime ends
        self._collectives, self._exchanges = Driver("verbline collectives"), Driver("verbline exchanges")
        self._is_open = threading.Lock()  # Whoever takes it closes the backend.
        try:  # It returns only once every pair of ranks is connected.
            nothing = Operands().split(torch.empty(0, device="cpu"), size)
            wait_for(self._ranks.all_to_all(nothing, nothing), self._timeout)
        except BaseException:
            self.shutdown()
            raise

    def _run(
        self,
        options: Any,
        operands: Operands,
        result: Tensors | Callable[[], Tensors],
        begin: Callable[..., _native.Work],
        *arguments: Any,
    ) -> Work | None:
        try:
            work = begin(*arguments)
        except Error as error:
            raise as_torch_error(error) from error
        return self._finish(options, operands, result, [work])

    def _finish(
        self,
        options: Any,
        operands: Operands,
        result: Tensors | Callable[[], Tensors],
        parts: list[_native.Work],
    ) -> Work | None:
        timeout = seconds if (seconds := options.timeout.total_seconds()) > 0 else self._timeout
        if options.asyncOp:
            work = Work(parts, operands, result if callable(result) else result.copy, timeout)
            self._collectives.add(work, timeout)
            return work
        try:
            for part in parts:
                wait_for(part, timeout)
        except KeyboardInterrupt:
            self.abort()  # Nothing may touch the tensors from now on.
            raise
        operands.copy_back()
        if callable(result):
            result()
        return None

    def _run_each(
        self,
        options: Any,
        result: Tensors,
        begin: Callable[..., _native.Work],
        describe: Callable[..., Any],
        *lists: Any,
    ) -> Work | None:
        operands = Operands()
        arguments = [describe(operands, *each) for each in zip(*lists, strict=True)]
        try:
            parts = [begin(*each) for each in arguments]
        except Error as error:
            raise as_torch_error(error) from error
        return self._finish(options, operands, result, parts)

    def barrier(self, opts: Any) -> Work | None:
        return self._run(opts, Operands(), [], self._ranks.barrier)

    def monitored_barrier(self, opts: Any, wait_all_ranks: bool = False) -> None:
        seconds = opts.timeout.total_seconds()
        wait_for(self._ranks.barrier(), seconds if seconds >= 0 else self._timeout)

    def broadcast(self, tensors: Tensors, opts: Any) -> Work | None:
        operands = Operands()
        described = operands.of(_only(tensors), is_written=opts.rootRank != self._rank)
        return self._run(opts, operands, tensors, self._ranks.broadcast, described, opts.rootRank)

    def allreduce(self, tensors: Tensors, opts: Any) -> Work | None:
        tensor, operands = _only(tensors), Operands()
        if tensor.is_sparse:
            try:
                return self._allreduce_sparse(tensor, opts)
            except Error as error:
                raise as_torch_error(error) from error
        return self._run(
            opts, operands, tensors, self._ranks.all_reduce, operands.of(tensor), reduction_of(opts, tensor)
        )

    def allreduce_coalesced(self, tensors: Tensors, opts: Any) -> Work | None:
        return self._run_each(
            opts,
            tensors,
            self._ranks.all_reduce,
            lambda operands, tensor: (operands.of(tensor), reduction_of(opts, tensor)),
            tensors,
        )

    # The ranks learn each other's numbers of entries first, so even an asynchronous call waits.
    def _allreduce_sparse(self, tensor: Any, opts: Any) -> Work | None:
        if opts.reduceOp != dist.ReduceOp.SUM:
            raise ValueError("a sparse tensor can only be summed")
        ours, operands = tensor.detach().coalesce(), Operands()
        shape = torch.tensor([ours._nnz(), hash((ours.sparse_dim(), *ours.shape))], device="cpu")
        shapes = shape.new_empty(self._size, 2)
        wait_for(
            self._ranks.all_gather(operands.of(shape), operands.split(shapes, self._size)), self._timeout
        )
        if (shapes[:, 1] != shape[1]).any():
            raise dist.DistBackendError("verbline: the ranks disagree on the shape of a sparse tensor")
        counts, gathered, parts = shapes[:, 0].tolist(), [], []
        for rows in ours.indices().t(), ours.values():
            gathered.append(rows.new_empty(sum(counts), *rows.shape[1:]))
            parts.append(
                self._ranks.all_gather(
                    operands.of(rows, is_written=False), operands.split(gathered[-1], self._size, counts)
                )
            )

        def result() -> Tensors:
            with torch.no_grad():
                tensor.copy_(
                    torch.sparse_coo_tensor(
                        gathered[0].t(), gathered[1], ours.shape, check_invariants=True
                    ).coalesce()
                )
            return [tensor]

        return self._finish(opts, operands, result, parts)

    def reduce(self, tensors: Tensors, opts: Any) -> Work | None:
        tensor, operands = _only(tensors), Operands()
        return self._run(
            opts,
            operands,
            tensors,
            self._ranks.reduce,
            operands.of(tensor),
            opts.rootRank,
            reduction_of(opts, tensor),
        )

    def allgather(self, outputs: list[Tensors], inputs: Tensors, opts: Any) -> Work | None:
        operands = Operands()
        ours, every = operands.of(_only(inputs), is_written=False), operands.each_of(_only(outputs))
        return self._run(opts, operands, outputs[0], self._ranks.all_gather, ours, every)

    def allgather_coalesced(self, outputs: list[Tensors], inputs: Tensors, opts: Any) -> Work | None:
        def describe(operands: Operands, ours: Any, *every: Any) -> Any:
            return operands.of(ours, is_written=False), operands.each_of(list(every))

        return self._run_each(
            opts,
            [each for tensors in outputs for each in tensors],
            self._ranks.all_gather,
            describe,
            inputs,
            *outputs,
        )

    def all_gather_single(self, output: Any, ours: Any, opts: Any) -> Work | None:
        return self.all_gather_single_coalesced([output], [ours], opts)

    def all_gather_single_coalesced(self, outputs: Tensors, inputs: Tensors, opts: Any) -> Work | None:
        def describe(operands: Operands, output: Any, ours: Any) -> Any:
            return operands.of(ours, is_written=False), operands.split(output, self._size)

        return self._run_each(opts, outputs, self._ranks.all_gather, describe, outputs, inputs)

    def gather(self, outputs: list[Tensors], inputs: Tensors, opts: Any) -> Work | None:
        operands, every = Operands(), outputs[0] if outputs else []
        ours = operands.of(_only(inputs), is_written=False)
        return self._run(
            opts, operands, every, self._ranks.gather, ours, operands.each_of(every), opts.rootRank
        )

    def scatter(self, outputs: Tensors, inputs: list[Tensors], opts: Any) -> Work | None:
        operands = Operands()
        every = operands.each_of(inputs[0] if inputs else [], is_written=False)
        return self._run(
            opts, operands, outputs, self._ranks.scatter, every, operands.of(_only(outputs)), opts.rootRank
        )

    def reduce_scatter(self, outputs: Tensors, inputs: list[Tensors], opts: Any) -> Work | None:
        output, operands = _only(outputs), Operands()
        every = operands.each_of(_only(inputs), is_written=False)
        return self._run(
            opts,
            operands,
            outputs,
            self._ranks.reduce_scatter,
            every,
            operands.of(output),
            reduction_of(opts, output),
        )

    def reduce_scatter_single(self, output: Any, whole: Any, opts: Any) -> Work | None:
        return self.reduce_scatter_single_coalesced([output], [whole], opts)

    def reduce_scatter_single_coalesced(self, outputs: Tensors, inputs: Tensors, opts: Any) -> Work | None:
        def describe(operands: Operands, output: Any, whole: Any) -> Any:
            return (
                operands.split(whole, self._size, is_written=False),
                operands.of(output),
                reduction_of(opts, output),
            )

        return self._run_each(opts, outputs, self._ranks.reduce_scatter, describe, outputs, inputs)

    def alltoall(self, outputs: Tensors, inputs: Tensors, opts: Any) -> Work | None:
        operands = Operands()
        return self._run(
            opts,
            operands,
            outputs,
            self._ranks.all_to_all,
            operands.each_of(inputs, is_written=False),
            operands.each_of(outputs),
        )

    def all_to_all_single(
        self, output: Any, whole: Any, output_rows: list[int], input_rows: list[int], opts: Any
    ) -> Work | None:
        operands = Operands()
        to_each = operands.split(whole, self._size, input_rows, is_written=False)
        return self._run(
            opts,
            operands,
            [output],
            self._ranks.all_to_all,
            to_each,
            operands.split(output, self._size, output_rows),
        )

    def send(self, tensors: Tensors, destination: int, tag: int) -> Work:
        return self._exchange(self._ranks.send, tensors, destination, tag, is_written=False)

    def recv(self, tensors: Tensors, source: int, tag: int) -> Work:
        return self._exchange(self._ranks.receive, tensors, source, tag, is_written=True)

    def recv_anysource(self, tensors: Tensors, tag: int) -> Work:
        return self.recv(tensors, _ANY_RANK, tag)

    # Only a wait of the application's has a time limit, since a receive may be begun long before its send.
    def _exchange(
        self, begin: Callable[..., _native.Work], tensors: Tensors, peer: int, tag: int, *, is_written: bool
    ) -> Work:
        operands = Operands()
        try:
            part = begin(operands.of(_only(tensors), is_written=is_written), peer, tag)
        except Error as error:
            raise as_torch_error(error) from error
        work = Work([part], operands, tensors.copy, self._timeout)
        self._exchanges.add(work, math.inf)
        return work

    def getBackendName(self) -> str:
        return "verbline"

    def set_timeout(self, timeout: datetime.timedelta) -> None:
        self._timeout = timeout.total_seconds()

    def _set_sequence_number_for_group(self) -> None:
        """Every piece carries the number of its collective anyway."""

    def abort(self) -> None:
        if not self._is_open.locked():
            self._ranks.abort("its process group was aborted")

    # A receive that nothing has matched would never end, so exchanges get a moment.
    def shutdown(self) -> None:
        if not self._is_open.acquire(blocking=False):
            return
        self._collectives.stop(None)
        self._exchanges.stop(1)
        self._ranks.close()
        self._exchanges.stop(None)
        shared_runtime().release()


class _Group(dist.ProcessGroup):
    """A group of which verbline is the only backend.

    Calls from Python skip torch's dispatcher, which costs more than a small collective, and whose wrapper
    of a Work passes on neither is_completed nor the source of a receive.
    """

    def __init__(self, store: Any, backend: _Backend) -> None:
        super().__init__(backend.rank(), backend.size())
        self._backend = backend
        self._register_backend(torch.device("cpu"), self.BackendType.CUSTOM, backend)
        self._set_default_backend(self.BackendType.CUSTOM)

    def getBackendName(self) -> str:
        return "verbline"


def _shortcut(name: str, count: int) -> Callable[..., Any]:
    """Any other form of the call comes back in full, by way of torch's own overloads."""
    direct, inherited = getattr(_Backend, name), getattr(dist.ProcessGroup, name)

    def call(group: _Group, *arguments: Any, **named: Any) -> Any:
        whole = (*arguments, named["opts"]) if len(named) == 1 and "opts" in named else arguments
        is_in_full = len(whole) == count and len(whole) == len(arguments) + len(named)
        if is_in_full and (hasattr(whole[-1], "asyncOp") or name in _EXCHANGES):
            return direct(group._backend, *whole)
        return inherited(group, *arguments, **named)

    return call


_EXCHANGES = {"send": 3, "recv": 3, "recv_anysource": 2}
_COLLECTIVES = {
    "barrier": 1, "broadcast": 2, "allreduce": 2, "allreduce_coalesced": 2, "reduce": 2, "allgather": 3,
    "all_gather_single": 3, "gather": 3, "scatter": 3, "reduce_scatter": 3, "reduce_scatter_single": 3,
    "alltoall": 3, "all_to_all_single": 5,
}  # fmt: skip
for _name, _count in (_EXCHANGES | _COLLECTIVES).items():
    setattr(_Group, _name, _shortcut(_name, _count))
