"""torch's tensors and reductions, as the extension takes them."""

import itertools
from typing import Any

import torch
from torch.distributed import ReduceOp

# An address, a count and a verbline::DataType.
Described = tuple[int, int, int]

_NAMES = (
    "bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 "
    "float16 bfloat16 float32 float64 complex64 complex128"
)
_TYPES = {getattr(torch, name): number for number, name in enumerate(_NAMES.split())}
_REDUCTIONS = {
    int(getattr(ReduceOp, name)): number
    for number, name in enumerate(["SUM", "PRODUCT", "MIN", "MAX", "BAND", "BOR", "BXOR", "AVG"])
}


def reduction_of(options: Any, tensor: Any) -> int:
    reduction = _REDUCTIONS.get(int(options.reduceOp.op))
    if reduction is None or tensor.dtype not in _TYPES:
        raise ValueError(f"verbline cannot reduce {tensor.dtype} with {options.reduceOp.op}")
    return reduction


class Operands:
    """Keeps the memory of one operation alive. A tensor that is not dense takes part through a copy."""

    __slots__ = ("_copies", "_kept")

    def __init__(self) -> None:
        self._kept: list[Any] = []
        self._copies: list[tuple[Any, Any]] = []

    def of(self, tensor: Any, *, is_written: bool = True) -> Described:
        if not tensor.is_cpu:
            raise ValueError(
                f"verbline moves CPU tensors, and this one is on {tensor.device}; "
                'write init_process_group("cpu:verbline,cuda:nccl")'
            )
        if tensor.layout is not torch.strided:
            raise ValueError("verbline takes a sparse tensor only in all_reduce; call to_dense() first")
        if not tensor.is_contiguous() or tensor.is_conj() or tensor.is_neg():
            dense = tensor.detach().resolve_conj().resolve_neg().contiguous()
            if is_written:
                self._copies.append((tensor, dense))
            tensor = dense
        self._kept.append(tensor.untyped_storage())
        kind = _TYPES.get(tensor.dtype)
        if kind is None:
            return tensor.data_ptr(), tensor.nbytes, _TYPES[torch.uint8]
        return tensor.data_ptr(), tensor.numel(), kind

    def each_of(self, tensors: list[Any], *, is_written: bool = True) -> list[Described]:
        return [self.of(tensor, is_written=is_written) for tensor in tensors]

    def split(
        self, tensor: Any, ranks: int, rows: list[int] | None = None, *, is_written: bool = True
    ) -> list[Described]:
        """Into equal parts, or by numbers of rows."""
        address, count, kind = self.of(tensor, is_written=is_written)
        whole = tensor.size(0) if rows else ranks
        rows = rows or [1] * ranks
        if len(rows) != ranks or min(rows) < 0 or sum(rows) != whole or count % max(whole, 1) != 0:
            raise ValueError(f"a tensor of shape {tuple(tensor.shape)} does not split so among {ranks} ranks")
        starts = [0, *itertools.accumulate(rows)]
        whole = max(whole, 1)
        return [
            (address + start * tensor.nbytes // whole, length * count // whole, kind)
            for start, length in zip(starts, rows, strict=False)
        ]

    def copy_back(self) -> None:
        for tensor, dense in self._copies:
            tensor.detach().copy_(dense)
