"""Mixed precision for `step`, which is no optimizer that a GradScaler could be given."""

from __future__ import annotations

import gc
import sys
from collections.abc import Sequence
from typing import Any
from weakref import WeakKeyDictionary, WeakSet

import torch
from torch.amp import GradScaler

from tensortable.torch._gradients import Gradient
from tensortable.torch._placeholder import Placeholder
from tensortable_core.errors import InvalidArgumentError, Reason
from tensortable_core.parameters import bad_argument

# By model. A scaler knows an optimizer by its id, so each must outlive the step.
_stand_ins: WeakKeyDictionary[Any, _StandIn] = WeakKeyDictionary()


class _StandIn:
    """As much of an optimizer as a scaler looks at."""

    param_groups: list[dict[str, list[Any]]]


def unscale(scaler: Any, model: Any, placeholders: Sequence[Placeholder]) -> None:
    """Unscales the gradients, and tells the scaler whether they overflowed."""
    if not isinstance(scaler, GradScaler):
        raise bad_argument("scaler", "a torch.amp.GradScaler", scaler)
    if not scaler.is_enabled():
        return
    if not _has_scaled(scaler):
        raise bad_argument("scaler", "one that has scaled the loss", scaler)
    # The scaler's update fails if it has seen no gradient at all.
    witness = torch.zeros(1, device=scaler._scale.device)
    witness.grad = torch.zeros_like(witness)
    stand_in = _stand_ins.setdefault(model, _StandIn())
    stand_in.param_groups = [{"params": [witness, *placeholders]}]
    scaler.unscale_(stand_in)
    for placeholder in placeholders:
        # A scale of 1 leaves no mark.
        placeholder.gradient.is_unscaled = True


def check_unscaled(gradients: Sequence[Gradient]) -> None:
    """Nothing marks a gradient as scaled, so this looks for a scaler that was left out."""
    if all(it.is_unscaled or not it.parts for it in gradients) or not _scalers.any_in_use():
        return
    # It may only be garbage.
    gc.collect()
    if _scalers.any_in_use():
        raise InvalidArgumentError(
            "this process uses a GradScaler, so the gradients may be scaled; call "
            "step(model, scaler=scaler) before scaler.update(), or if it is another model's, "
            "pass scaler=GradScaler(enabled=False)",
            Reason.BAD_ARGUMENT,
        )


class _Scalers:
    """The scalers of this process."""

    def __init__(self) -> None:
        self._known: WeakSet[Any] = WeakSet()
        self._other_references: int | None = None

    def any_in_use(self) -> bool:
        # Each object refers to its class, so the slow search is needed only when that count moves.
        if self._count_other_references() != self._other_references:
            self._search()
            self._other_references = self._count_other_references()
        return any(map(_has_scaled, self._known))

    def _count_other_references(self) -> int:
        return sum(map(sys.getrefcount, _scaler_classes())) - len(self._known)

    def _search(self) -> None:
        classes = _scaler_classes()
        self._known.update(each for each in gc.get_referrers(*classes) if type(each) in classes)


def _scaler_classes() -> list[type]:
    classes = [GradScaler]
    for each in classes:
        classes.extend(each.__subclasses__())
    return classes


def _has_scaled(scaler: Any) -> bool:
    return getattr(scaler, "_scale", None) is not None


_scalers = _Scalers()
