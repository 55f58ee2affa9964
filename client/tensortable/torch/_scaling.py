"""Mixed precision: a GradScaler cannot see the remote gradients, so `step` does its part."""

from __future__ import annotations

import gc
from typing import Any
from weakref import WeakKeyDictionary, WeakSet

import numpy as np
import torch

from tensortable.torch import _ranks
from tensortable.torch._modules import Gradients, RemoteModule
from tensortable_core.errors import InvalidArgumentError, Reason
from tensortable_core.parameters import bad_argument

# The base class moved in torch 2.3.
_GradScaler = getattr(torch.amp, "GradScaler", None) or torch.cuda.amp.GradScaler
_cleared: WeakSet[RemoteModule] = WeakSet()
# By model. A scaler knows an optimizer by its id, so each must outlive the step.
_stand_ins: WeakKeyDictionary[Any, _StandIn] = WeakKeyDictionary()


class _StandIn:
    """As much of an optimizer as a scaler looks at."""

    param_groups: list[dict[str, list[Any]]]


def check_scaler(scaler: Any, modules: list[RemoteModule]) -> None:
    """Checks the scaler. With none, a module's first step looks for one that was left out."""
    if scaler is not None:
        if not isinstance(scaler, _GradScaler):
            raise bad_argument("scaler", "a torch.amp.GradScaler", scaler)
        if scaler.is_enabled() and not _has_scaled(scaler):
            raise bad_argument("scaler", "one that has scaled the loss", scaler)
        return
    # Nothing marks a gradient as scaled, so only the scaler itself can be found.
    if all(module in _cleared for module in modules):
        return
    if _is_any_scaler_in_use():
        # It may only be garbage.
        gc.collect()
        if _is_any_scaler_in_use():
            raise InvalidArgumentError(
                "this process uses a GradScaler, so the gradients may be scaled; call "
                "step(model, scaler=scaler) before scaler.update(), or if it is another model's, "
                "pass scaler=GradScaler(enabled=False)",
                Reason.BAD_ARGUMENT,
            )
    _cleared.update(modules)


def _is_any_scaler_in_use() -> bool:
    classes = [_GradScaler]
    for each in classes:
        classes.extend(each.__subclasses__())
    return any(type(each) in classes and _has_scaled(each) for each in gc.get_referrers(*classes))


def _has_scaled(scaler: Any) -> bool:
    return getattr(scaler, "_scale", None) is not None


def unscaled(
    kept: list[list[Gradients]], scaler: Any, model: Any, group: Any
) -> list[list[Gradients]] | None:
    """The unscaled gradients, or None after an overflow on any rank, which the scaler is told."""
    scale = scaler.get_scale()
    with np.errstate(all="ignore"):
        kept = [[Gradients(part.keys, part.rows / scale) for part in parts] for parts in kept]
    overflowed = not all(np.isfinite(part.rows).all() for parts in kept for part in parts)
    if group is not None:
        # Or the ranks' scales would drift apart, and DDP would average unlike gradients.
        overflowed = _ranks.on_any_rank(group, holds=overflowed)
    witness = torch.zeros(1, device=scaler._scale.device)
    witness.grad = torch.full_like(witness, torch.inf if overflowed else 0)
    stand_in = _stand_ins.setdefault(model, _StandIn())
    stand_in.param_groups = [{"params": [witness]}]
    scaler.unscale_(stand_in)
    return None if overflowed else kept
