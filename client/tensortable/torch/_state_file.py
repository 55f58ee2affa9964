"""Nested state in an .npz file with no pickle: one tree in JSON, and the bytes of each tensor."""

from __future__ import annotations

import json
from collections import Counter, OrderedDict
from collections.abc import Mapping
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import torch

from tensortable_core.arrays import Numbers
from tensortable_core.parameters import bad_argument

# A subclass comes before its base. MultiStepLR keeps a Counter.
_MAPPINGS: dict[str, Any] = {"counter": Counter, "ordered": OrderedDict, "dict": dict}
_SEQUENCES: dict[str, Any] = {"list": list, "tuple": tuple, "set": set}


def write(state: Any, file: BinaryIO) -> None:
    arrays: list[Numbers] = []
    tree = json.dumps(_encode(state, arrays)).encode()
    np.savez(file, *arrays, tree=np.frombuffer(tree, np.uint8))


def read(path: Path) -> Any:
    """The state, with its tensors on the CPU. The archive's checksums are verified."""
    with np.load(path, allow_pickle=False) as arrays:
        return _decode(json.loads(arrays["tree"].tobytes()), arrays)


def _encode(value: Any, arrays: list[Numbers]) -> Any:
    """A scalar as it is, and all else as a list that starts with its kind."""
    if isinstance(value, np.number | np.bool_):
        value = value.item()
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, np.ndarray) and not value.dtype.hasobject:
        arrays.append(value)
        return ["array", len(arrays) - 1]
    if torch.is_tensor(value) and value.is_sparse:
        # SGD keeps such a momentum for a local sparse embedding.
        value = value.coalesce()
        return ["sparse", _encode([value.indices(), value.values(), list(value.shape)], arrays)]
    if torch.is_tensor(value) and value.layout == torch.strided and not value.is_quantized:
        flat = torch.empty(value.numel(), dtype=value.dtype, device="cpu")
        flat.view(value.shape).copy_(value.detach())
        arrays.append(flat.view(torch.uint8).numpy())
        return ["tensor", len(arrays) - 1, str(value.dtype).removeprefix("torch."), value.shape]
    if isinstance(value, Mapping):
        kind = next((name for name, it in _MAPPINGS.items() if isinstance(value, it)), "dict")
        # A state_dict keeps its modules' versions in this attribute.
        metadata = _encode(getattr(value, "_metadata", None), arrays)
        return [kind, _encode(list(value.items()), arrays), metadata]
    for kind, sequence in _SEQUENCES.items():
        if isinstance(value, sequence):
            return [kind, [_encode(item, arrays) for item in value]]
    expected = "tensors, arrays, numbers and strings, in dicts, lists and tuples"
    raise bad_argument("the state to save", expected, type(value))


def _decode(tree: Any, arrays: Any) -> Any:
    if not isinstance(tree, list):
        return tree
    kind, content, *rest = tree
    if kind == "array":
        return arrays[f"arr_{content}"]
    if kind == "sparse":
        return torch.sparse_coo_tensor(*_decode(content, arrays), check_invariants=True)
    if kind == "tensor":
        tensor = torch.empty(rest[1], dtype=vars(torch)[rest[0]], device="cpu")
        tensor.view(-1).view(torch.uint8).copy_(torch.from_numpy(arrays[f"arr_{content}"]))
        return tensor
    if kind in _SEQUENCES:
        return _SEQUENCES[kind](_decode(item, arrays) for item in content)
    mapping = _MAPPINGS[kind](dict(_decode(content, arrays)))
    if rest[0] is not None and kind == "ordered":
        mapping._metadata = _decode(rest[0], arrays)
    return mapping
