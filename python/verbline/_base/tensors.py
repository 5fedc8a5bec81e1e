"""numpy arrays and torch tensors as the fields of verbline::Tensor. Neither library is imported here."""

import functools
import math
import re
import sys
from typing import Any

# A dtype's name, the shape, and the elements in C order.
Parts = tuple[str, list[int], Any]

# What a peer may name. numpy would also parse records and subarrays, of any size.
_NUMPY_DTYPE = re.compile(
    r"[a-z][a-z0-9_]{0,30}(\[\d{0,9}[a-zA-Z]{1,2}\])?|[<>|][a-zA-Z]\d{1,9}(\[\w{1,11}\])?"
)


def class_of(module: str, name: str) -> Any:
    """None unless the program has imported it."""
    return getattr(sys.modules.get(module), name, None)


def is_tensor(value: object) -> bool:
    classes = class_of("numpy", "ndarray"), class_of("torch", "Tensor")
    return any(cls is not None and isinstance(value, cls) for cls in classes)


@functools.lru_cache(maxsize=256)
def _name_of_numpy(dtype: Any) -> str:
    is_long_double = dtype.char in "gG"  # It has padding, and differs between hosts.
    if dtype.hasobject or dtype.fields is not None or is_long_double or dtype.kind == "T":
        raise TypeError(f"an array of {dtype} cannot travel as a tensor; send its columns, or a Buffer")
    name: str = dtype.name if dtype.isnative and dtype.char not in "SUV" else dtype.str
    return name


@functools.lru_cache(maxsize=256)
def _numpy_dtype(name: str) -> Any:
    if not _NUMPY_DTYPE.fullmatch(name):
        raise ValueError("its dtype is none of numpy's")
    dtype = sys.modules["numpy"].dtype(name)
    _name_of_numpy(dtype)
    return dtype


def from_numpy(array: Any) -> Parts:
    numpy = sys.modules["numpy"]
    if type(array) not in (numpy.ndarray, numpy.memmap):
        raise TypeError(f"expected a numpy.ndarray, not {type(array).__name__}")
    name = _name_of_numpy(array.dtype)
    elements = numpy.ascontiguousarray(array).reshape(-1).view("uint8") if array.nbytes else b""
    return name, list(array.shape), elements


def to_numpy(parts: Parts) -> Any:
    name, shape, elements = parts
    dtype = _numpy_dtype(name)
    _check_size(shape, dtype.itemsize, elements)
    return sys.modules["numpy"].ndarray(shape, dtype, elements)


def from_torch(tensor: Any) -> Parts:
    torch = sys.modules["torch"]
    if type(tensor) not in (torch.Tensor, torch.nn.Parameter):
        raise TypeError(f"expected a torch.Tensor, not {type(tensor).__name__}")
    if not tensor.is_cpu:
        raise TypeError(f"the tensor is on {tensor.device}; call cpu(), or move it with a transfer")
    if tensor.layout != torch.strided or tensor.is_quantized or tensor.is_nested:
        raise TypeError("a sparse, quantized or nested tensor cannot travel; send the dense ones inside it")
    dense = tensor.detach().resolve_conj().resolve_neg().contiguous()
    # One element may have any stride, which view() refuses.
    elements = dense.as_strided((dense.numel(),), (1,)).view(torch.uint8) if dense.numel() else b""
    return str(tensor.dtype).removeprefix("torch."), list(tensor.shape), elements


def to_torch(parts: Parts) -> Any:
    torch = sys.modules["torch"]
    name, shape, elements = parts
    dtype = vars(torch).get(name)
    if not isinstance(dtype, torch.dtype) or name.startswith("q"):
        raise ValueError("its dtype is none of torch's")
    _check_size(shape, dtype.itemsize, elements)
    if len(elements) == 0:
        return torch.empty(shape, dtype=dtype, device="cpu")
    return torch.frombuffer(elements, dtype=dtype).view(shape)


def _check_size(shape: list[int], item_bytes: int, elements: Any) -> None:
    if len(shape) > 64 or min(shape, default=0) < 0 or math.prod(shape) * item_bytes != len(elements):
        raise ValueError("its shape and dtype do not fit its bytes")
