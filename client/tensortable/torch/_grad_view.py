"""The tensor that a placeholder's `grad` gives. torch's functions act on the rows' gradient."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from tensortable.adapters import last_seen
from tensortable.torch._gradients import Gradient
from tensortable_core.errors import FailedPreconditionError, Reason
from tensortable_core.parameters import bad_argument

# The rows share these with the view's own empty tensor.
_METADATA = {"device", "dtype", "grad_fn", "is_cuda", "is_sparse", "layout", "requires_grad"}
_METADATA |= {"__hash__", "is_complex", "is_floating_point", "requires_grad_"}
# Each rank can do these to its own rows.
_LINEAR = {"mul_", "div_", "__imul__", "__idiv__", "__itruediv__", "_foreach_mul_", "_foreach_div_"}
_CLAMPS = {"clamp_", "clamp_min_", "clamp_max_", "_foreach_clamp_min_", "_foreach_clamp_max_"}
# These take a dimension, and then places along it.
_PICKS = {"index_add_", "index_copy_", "index_fill", "index_fill_", "index_select", "narrow"}
_PICKS |= {"gather", "scatter_", "select"}
# In the order of their making. While torch clips, these are the views of all its parameters.
_alive: weakref.WeakValueDictionary[int, GradView] = weakref.WeakValueDictionary()


class GradView(torch.Tensor):  # type: ignore[misc]
    """Acts as a tensor with one row for each key that has a gradient."""

    gradient: Gradient

    @staticmethod
    def of(gradient: Gradient, *, is_tied: bool = True) -> GradView:
        """If `is_tied`, clipping adds it up with the other views of its resource."""
        view: GradView = torch.Tensor._make_subclass(GradView, gradient.no_rows)
        view.gradient = gradient
        if is_tied:
            _alive[id(view)] = view
        return view

    @classmethod
    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def __torch_function__(
        cls, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        name = func.__self__.__name__ if func.__name__ == "__get__" else func.__name__
        if name in _METADATA or is_being_inspected():
            with torch._C.DisableTorchFunctionSubclass():
                return func(*args, **kwargs)
        if name in ("data", "detach"):
            return args[0]
        if name in _SPECIAL:
            return _SPECIAL[name](*args, **kwargs)
        if _picks_rows(name, args, kwargs):
            raise FailedPreconditionError(
                f"the gradient of {args[0].gradient.resource!r} has rows only for the keys that "
                "were read, so a row's place is not its key; to keep some rows as they are, use "
                "padding_idx, or detach their part of the module's result with torch.where",
                Reason.BAD_ARGUMENT,
            )
        gradients = [it.gradient for it in tree_leaves((args, kwargs)) if isinstance(it, GradView)]
        if name in _CLAMPS:
            means = list(_means(gradients))
            result = _on_rows(func, args, kwargs)
            for rows, count in means:
                rows.mul_(count)
            return result
        if name not in _LINEAR and any(gradient.ranks() for gradient in gradients):
            if name == "__repr__":
                return f"<This rank's share of the gradient of {gradients[0].resource!r}>"
            raise FailedPreconditionError(
                f"each rank holds only a share of a remote module's gradient, so {name} cannot "
                "read it; call clip_grad_norm_ or torch.linalg.vector_norm on every rank, or use "
                "tensortable.torch.local_parameters(model) to leave the remote rows out",
                Reason.BAD_ARGUMENT,
            )
        return _on_rows(func, args, kwargs)


def is_being_inspected() -> bool:
    """Whether torch.compile is copying a tensor's outline, which must be that of the empty one."""
    return torch._guards.TracingContext.try_get() is not None


def _picks_rows(name: str, args: Sequence[Any], kwargs: Any) -> bool:
    """Whether the call names rows by number, which on torch's own modules are their keys."""
    if not (args and isinstance(args[0], GradView)):
        return False
    ndim = args[0].gradient.no_rows.ndim
    if name in _PICKS:
        return (args[1] if len(args) > 1 else kwargs.get("dim")) in (0, -ndim)
    if name not in ("__getitem__", "__setitem__", "index_put_"):
        return False
    first = args[1][0] if isinstance(args[1], tuple) and args[1] else args[1]
    if torch.is_tensor(first):
        # A mask of elements, such as grad.isnan(), comes from the rows themselves.
        return not (first.dtype == torch.bool and first.ndim == ndim)
    return not (first is ... or (isinstance(first, slice) and first == slice(None)))


def _on_rows(func: Any, args: Sequence[Any], kwargs: Any) -> Any:
    plain, named = tree_map_only(GradView, lambda view: view.gradient.whole().rows, (args, kwargs))
    result = func(*plain, **named)
    return args[0] if args and result is plain[0] else result


def _sum_up(gradient: Gradient) -> None:
    """Adds up each key's gradients from other modules and ranks, for what is not linear in them."""
    uid, ranks = last_seen(gradient.resource).uid, gradient.ranks()
    seen = dict.fromkeys(view.gradient for view in list(_alive.values()))
    tied = [it for it in seen if (it.parts or ranks) and last_seen(it.resource).uid == uid]
    for other in tied[1:]:
        tied[0].parts += [it._replace(rows=it.rows.to(tied[0].no_rows)) for it in other.parts]
        other.parts = []
    if ranks:
        gradient.sum_over(ranks)


def _means(gradients: Sequence[Gradient]) -> Iterator[tuple[Any, int]]:
    """Turns each gradient's rows into the mean over the ranks, and yields them and the divisor."""
    for gradient in gradients:
        _sum_up(gradient)
        if ranks := gradient.ranks():
            yield gradient.whole().rows.div_(ranks.count), ranks.count


def _norm(x: Any, ord: float = 2, *options: Any, **named: Any) -> Any:
    if not isinstance(x, GradView):
        return torch.linalg.vector_norm(x, ord, *options, **named)
    if not ord > 0:
        raise bad_argument("the order of a remote module's gradient norm", "above 0", ord)
    _sum_up(x.gradient)
    rows = x.gradient.whole().rows
    # torch has no infinity norm of nothing.
    norm = torch.linalg.vector_norm(
        rows if len(rows) else rows.new_zeros(1), ord, *options, **named
    )
    if ranks := x.gradient.ranks():
        norms = norm.new_tensor(ranks.share(norm.item()))
        return torch.linalg.vector_norm(norms, ord) / ranks.count
    return norm


def _zero(tensor: Any) -> Any:
    if isinstance(tensor, GradView):
        drop_unless_missed(tensor.gradient)
        return tensor
    return tensor.zero_()


def drop_unless_missed(gradient: Gradient) -> None:
    """Drops the gradient, and then raises if only a local optimizer had stepped with it."""
    was_used = gradient.is_stepped or gradient.has_overflowed
    is_missed = gradient.is_passed_over and not was_used and bool(gradient.parts)
    gradient.drop()
    if is_missed:
        raise FailedPreconditionError(
            f"a local optimizer took a step, but {gradient.resource!r} did not, and its gradient "
            "is now gone; before zero_grad, call the step of a RemoteOptimizer(model), or "
            "tensortable.torch.step(model). If the rows are to step less often, give the local "
            "optimizer only tensortable.torch.local_parameters(model)",
            Reason.BAD_ARGUMENT,
        )


def _unscale(tensors: Sequence[Any], found_inf: Any, inv_scale: Any) -> None:
    """A scaler's pass over one optimizer's gradients. A placeholder may be in two optimizers."""
    unscale = torch._amp_foreach_non_finite_check_and_unscale_
    gradients = [it.gradient for it in tensors if isinstance(it, GradView)]
    if local := [it for it in tensors if not isinstance(it, GradView)]:
        unscale(local, found_inf, inv_scale)
    # For a fused optimizer, a scaler only checks, and passes a factor of 1.
    is_scaled = inv_scale.item() != 1
    for gradient in gradients:
        if gradient.parts:
            factor = torch.ones_like(inv_scale) if gradient.is_unscaled else inv_scale
            unscale([gradient.whole().rows], found_inf, factor)
        gradient.is_unscaled |= is_scaled
    has_overflowed = bool(found_inf.item())
    # Or the ranks' scales would drift apart, and their unlike gradients be averaged.
    if ranks := gradients[0].ranks():
        has_overflowed = any(ranks.share(has_overflowed))
        found_inf.fill_(has_overflowed)
    for gradient in gradients:
        gradient.has_overflowed = has_overflowed


_SPECIAL: dict[str, Callable[..., Any]] = {
    "linalg_vector_norm": _norm,
    "_foreach_norm": lambda tensors, *rest, **named: [_norm(it, *rest, **named) for it in tensors],
    "zero_": _zero,
    "_foreach_zero_": lambda tensors: [_zero(it) for it in tensors],
    "_amp_foreach_non_finite_check_and_unscale_": _unscale,
}
