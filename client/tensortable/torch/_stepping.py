"""Sending the gradients that the modules have kept."""

from __future__ import annotations

from collections.abc import Hashable
from concurrent.futures import wait
from typing import Any

import numpy as np
import torch

from tensortable import Batch, Embedding, Table
from tensortable.adapters import batch_for, last_seen
from tensortable.torch import _ranks, _scaling
from tensortable.torch._keys import Keys
from tensortable.torch._modules import Gradients, RemoteModule
from tensortable.torch._resources import identities
from tensortable_core.parameters import bad_argument


def step(
    model: torch.nn.Module, *, lr: float | None = None, group: Any = None, scaler: Any = None
) -> None:
    """Sends the gradients of all the remote modules in `model`, in one round trip.

    Each resource that has any takes one step of its optimizer, with `lr` in place of its own if
    given. With a process group, every rank must call this: the first applies the mean of all their
    gradients, and all return or raise when that is over. Without one, each caller's step applies
    on its own. The gradients are gone afterwards, even if it raises.

    Give the `GradScaler` that scaled the loss, if any, and call this before its `update`. A step
    whose gradients overflowed is then skipped.
    """
    modules = _remote_modules(model)
    # A read that is still on its way would see this step or not, by chance.
    wait([future for module in modules for future in module._fetches.copy()])
    handles: list[Table | Embedding] = []
    kept: list[list[Gradients]] = []
    for module in modules:
        if isinstance(module.resource, Table | Embedding):
            handles.append(module.resource)
            kept.append(module._gradients.copy())
            del module._gradients[: len(kept[-1])]
    _scaling.check_scaler(scaler, modules)
    if scaler is not None and scaler.is_enabled():
        if (unscaled := _scaling.unscaled(kept, scaler, model, group)) is None:
            return
        kept = unscaled
    if group is None:
        _apply(handles, kept, lr, 1)
    else:
        _ranks.on_first_rank(
            group, handles, kept, lambda joined, ranks: _apply(handles, joined, lr, ranks)
        )


def zero_grad(model: torch.nn.Module) -> None:
    """Drops the gradients of all the remote modules in `model`, to skip a step."""
    for module in _remote_modules(model):
        module.zero_grad()


def _remote_modules(model: torch.nn.Module) -> list[RemoteModule]:
    if not isinstance(model, torch.nn.Module):
        raise bad_argument("model", "a torch.nn.Module", model)
    return [module for module in model.modules() if isinstance(module, RemoteModule)]


def _apply(
    handles: list[Table | Embedding], kept: list[list[Gradients]], lr: float | None, ranks: int
) -> None:
    """Takes one step on each resource, with the mean over the ranks of its gradients."""
    used = [(handle, parts) for handle, parts in zip(handles, kept, strict=True) if parts]
    resources: dict[Hashable, tuple[Table | Embedding, list[Gradients]]] = {}
    for identity, (handle, parts) in zip(identities([h for h, _ in used]), used, strict=True):
        resources.setdefault(identity, (handle, []))[1].extend(parts)
    batches: dict[Hashable, Batch] = {}
    for handle, parts in resources.values():
        summed = _summed(parts)
        batch = batches.setdefault(last_seen(handle).client, batch_for(handle))
        mean = summed.rows if ranks == 1 else summed.rows / ranks
        batch.apply_gradients(handle, summed.keys, mean, lr=lr)
    for batch in batches.values():
        batch.run()


def _summed(parts: list[Gradients]) -> Gradients:
    """The gradients of several backward passes as one, with each key's rows added."""
    if len(parts) == 1:
        return parts[0]
    keys = Keys.joined([part.keys for part in parts])
    first, start = parts[0].rows, 0
    total = np.zeros((len(keys.distinct), *first.shape[1:]), first.dtype)
    for part in parts:
        # Within a part the keys are distinct, so no addition is lost.
        total[keys.positions[start : start + len(part.keys)]] += part.rows
        start += len(part.keys)
    return Gradients(keys.distinct, total)
