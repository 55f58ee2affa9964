"""A step without an optimizer object, and what it shares with `RemoteOptimizer`."""

from __future__ import annotations

from typing import Any

import torch

from tensortable.adapters import checked_flag, spec_of
from tensortable.torch import _scaling
from tensortable.torch._modules import RemoteModule, remote_modules
from tensortable.torch._ranks import check_group
from tensortable.torch._sending import send
from tensortable_core.errors import FailedPreconditionError, Reason
from tensortable_core.parameters import bad_argument


def step(
    model: torch.nn.Module,
    *,
    lr: float | None = None,
    group: Any = None,
    independent: bool = False,
    scaler: Any = None,
) -> None:
    """The `step` and then the `zero_grad` of a `RemoteOptimizer`, which needs no such object.

    Each resource steps at its own learning rate, or at `lr`. The gradients are gone afterwards,
    even if it raises. Give the `GradScaler` that scaled the loss, if any, and call this before its
    `update`. A step whose gradients overflowed is then skipped.
    """
    modules = learning_modules(model, group, independent)
    placeholders = [module._placeholder for module in modules]
    gradients = [placeholder.gradient for placeholder in placeholders]

    def check() -> None:
        if scaler is None:
            _scaling.check_unscaled(gradients)

    try:
        if scaler is not None:
            _scaling.unscale(scaler, model, placeholders)
        send(modules, dict.fromkeys(gradients, lr), check, blocking=True)
    finally:
        for gradient in gradients:
            gradient.drop()


def zero_grad(model: torch.nn.Module) -> None:
    """Drops the gradients of only the remote modules in `model`, to skip their step."""
    for module in remote_modules(model):
        module.zero_grad()


def learning_modules(model: torch.nn.Module, group: Any, independent: bool) -> list[RemoteModule]:
    """The modules that may have gradients, each of which is told which ranks step together."""
    modules = [module for module in remote_modules(model) if module._placeholder is not None]
    check_group(group)
    if checked_flag(independent, "independent") and group is not None:
        raise bad_argument("group", "None, to go with independent=True", group)
    if not any(spec_of(module.resource).mutable for module in modules):
        raise FailedPreconditionError(
            "the model has no remote module on a mutable resource, so a step would learn nothing; "
            "create one with mutable=True and an optimizer, or leave out the remote step",
            Reason.STATIC,
        )
    for module in modules:
        module._placeholder.gradient.choose(group, independent=independent)
    return modules
