"""The empty tensor in place of remote rows, which refuses any use that would miss their values."""

from __future__ import annotations

import sys
import traceback
from collections.abc import Sequence
from itertools import islice
from types import ModuleType
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

from tensortable.adapters import spec_of
from tensortable.torch import _ops  # noqa: F401 (it registers the ops)
from tensortable.torch._grad_view import is_being_inspected
from tensortable.torch._gradients import Gradient
from tensortable_core.errors import FailedPreconditionError, Reason

_Tensor, _OPS = torch.Tensor, torch.ops.tensortable
# Each step makes these calls, so they are not checked.
_UNCHECKED = [_Tensor.requires_grad.__get__, _Tensor.dtype.__get__, _Tensor.device.__get__]
_UNCHECKED += [torch.empty_like, _OPS.track.default, _OPS.offer.default]
# A compiled graph may also ask these. Anything else breaks the graph, and is then checked.
_TRACED = [_Tensor.dim, _Tensor.is_floating_point, _Tensor.numel, _Tensor.size]
_TRACED += [_Tensor.is_cuda.__get__, _Tensor.ndim.__get__, _Tensor.shape.__get__]
_TRACED += [_Tensor.new_empty, _Tensor.new_full, _Tensor.new_ones, _Tensor.new_zeros]
# These take only the dtype and the device of their second tensor.
_CONVERSIONS = [_Tensor.to, _Tensor.type_as]
# These give a tensor or change one, but need no values. No step leaves a row that is not finite.
_HARMLESS = {"_grad", "detach_", "requires_grad_", "share_memory_", "isfinite", "isinf", "isnan"}
# With nothing to change, these give the tensor itself.
_CASTS = {"bfloat16", "contiguous", "cpu", "cuda", "double", "float", "half", "to"}
# These use values, although they give no tensor.
_READS = {"__array__", "__contains__", "__reduce_ex__", "__setitem__", "numpy", "tolist"}
_READS |= {"__len__", "allclose", "equal", "unbind"}
# A moving average is made of these. That of static rows is those rows, so it misses nothing.
_AVERAGING = {"add", "clone", "copy", "cpu", "div", "lerp", "mul", "sub", "to"}
# More frames than lie between a check and the code that uses the tensor.
_CALLER_DEPTH = 8


class Valueless(torch.Tensor):  # type: ignore[misc]
    """A placeholder, or its `data`. It has the rows' dtype, device and width, and no values."""

    gradient: Gradient

    @classmethod
    def __torch_function__(
        cls, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if (
            func in _UNCHECKED
            or (func in _CONVERSIONS and not isinstance(args[0], Valueless))
            or (torch.compiler.is_dynamo_compiling() and func in _TRACED)
        ):
            with torch._C.DisableTorchFunctionSubclass():
                return func(*args, **kwargs)
        return _checked(func, args, kwargs)

    def __repr__(self) -> str:
        return f"<Placeholder for the rows of {self.gradient.resource!r}>"


@torch.compiler.disable  # type: ignore[untyped-decorator]
def _checked(func: Any, args: Sequence[Any], kwargs: Any) -> Any:
    name = (func.__self__ if func.__name__ in ("__get__", "__set__") else func).__name__
    with torch._C.DisableTorchFunctionSubclass():
        if is_being_inspected():
            return func(*args, **kwargs)
        own = [it.gradient for it in tree_leaves((args, kwargs)) if isinstance(it, Valueless)]
        # Some of its functions look at the shape, and then skip an empty tensor.
        if _is_called_from(torch.nn.init):
            raise _refusal("nn.init", own[0])
        # Lightning replaces each parameter's data with a clone, before any training.
        is_copy = name in ("clone", "data") and not own[0].has_learned
        if func.__name__ == "__set__" and name == "data":
            is_own = len(own) == 2 and own[0] is own[1]
            if not (is_own and (is_copy or args[0].is_set_to(args[1]))):
                raise _refusal("setting data", own[0])
            return func(*args)
        if is_copy or name in ("data", "detach"):
            alias = func(*args, **kwargs).as_subclass(Valueless)
            alias.gradient = own[0]
            return alias
        if _is_harmless(name, own):
            return func(*args, **kwargs)
        is_read = name in _READS or (name == "size" and (*args[1:], *kwargs.values()) == (0,))
        if not (is_read or _is_in_place(name) or func is torch.autograd.grad):
            # What is left either describes the tensor, as `shape` does, or computes from it.
            try:
                result = func(*args, **kwargs)
            except (IndexError, RuntimeError) as error:
                raise _refusal(name, own[0]) from error
            is_same = name in _CASTS and result is args[0]
            if is_same or not any(map(torch.is_tensor, tree_leaves(result))):
                return result
        raise _refusal(name, own[0])


def _is_harmless(name: str, own: list[Gradient]) -> bool:
    if name in _HARMLESS or name.endswith("_like") or name.partition("_")[0] == "new":
        return True
    is_averaging = name.removeprefix("_foreach").strip("_").removeprefix("r") in _AVERAGING
    # A local optimizer leaves the rows alone, even if it goes through every parameter.
    return all(it.is_hidden or (is_averaging and not spec_of(it.resource).mutable) for it in own)


def _is_called_from(module: ModuleType) -> bool:
    frames = (frame for frame, _ in islice(traceback.walk_stack(sys._getframe()), _CALLER_DEPTH))
    return any(frame.f_globals is vars(module) for frame in frames)


def _is_in_place(name: str) -> bool:
    return name.endswith("_") and not name.endswith("__")


def _refusal(what: str, gradient: Gradient) -> FailedPreconditionError:
    return FailedPreconditionError(
        f"the rows of {gradient.resource!r} are not in this parameter, so {what} would miss them; "
        "tensortable.torch.local_parameters(model) gives the other parameters. For the rows, use "
        "the resource's initializer or from_pretrained to set them, a RemoteOptimizer to step "
        "them, their optimizer's weight_decay or a penalty on the module's result to shrink them, "
        "tensortable.torch.save to keep them, and the module's num_embeddings to count them",
        Reason.BAD_ARGUMENT,
    )
