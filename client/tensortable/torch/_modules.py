"""The modules, which read rows in the forward pass and keep their gradients for `step`."""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any, Literal, Self, TypeAlias

import numpy as np
import torch

from tensortable import Embedding, EmbeddingMirror, Table, TableMirror
from tensortable.adapters import (
    check_type,
    checked_choice,
    checked_flag,
    is_strict,
    spec_of,
    to_integers,
)
from tensortable.torch._keys import Keys
from tensortable_core.arrays import Numbers
from tensortable_core.errors import InvalidArgumentError, Reason, TensorTableError
from tensortable_core.parameters import bad_argument

Resource: TypeAlias = Table | Embedding | TableMirror | EmbeddingMirror


@dataclass(frozen=True)
class Gradients:
    """The gradients of one backward pass, for distinct keys."""

    keys: Numbers
    # One for each key, of at least 32 bits.
    rows: Numbers


class Fetched:
    """Keys whose rows are on their way. Made by `fetch`, and given to their module in their place.

    `keys` is what was given, and `to` chooses the device of the result.
    """

    def __init__(self, module: RemoteModule, given: Any) -> None:
        self.keys = given
        self._resource = module.resource
        self._keys = module._keys_of(given)
        # Gives the rows of the distinct keys. `fetch` replaces it with a wait for its batch.
        self._rows: Callable[[], Numbers] = functools.partial(module._read, self._keys.distinct)
        self._device = given.device if torch.is_tensor(given) else None

    def to(self, device: Any, non_blocking: bool = False) -> Self:
        """A copy whose result goes to `device`. It takes what a tensor does, and moves nothing."""
        moved = copy.copy(self)
        moved._device = torch.device(device)
        return moved

    def __repr__(self) -> str:
        return f"<Fetched of the shape {self._keys.positions.shape} from {self._resource!r}>"


class RemoteModule(torch.nn.Module):  # type: ignore[misc]
    """A module whose rows are in a table, an embedding or a mirror."""

    def __init__(self, resource: Resource) -> None:
        super().__init__()
        check_type(resource, "resource", Table, Embedding, TableMirror, EmbeddingMirror)
        spec = spec_of(resource)
        if spec.is_record or not spec.fields[0].dtype.is_float:
            raise InvalidArgumentError(
                f"a remote module needs rows of floats; {resource!r} is a {spec}", Reason.BAD_DTYPE
            )
        self.resource = resource
        self._is_frozen = False
        # Not in a buffer, which DDP would broadcast at each forward pass.
        self._device = torch.device("cpu")
        # These two change only in place, as DataParallel's replicas share them.
        self._gradients: list[Gradients] = []
        self._fetches: set[Future[Any]] = set()

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        """Freezes or thaws the rows. A parent module's call does not reach this one."""
        self._is_frozen = not requires_grad
        return self

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Drops the gradients so far. A parent module's call does not reach this one."""
        self._gradients.clear()

    def extra_repr(self) -> str:
        return repr(self.resource)

    def __getstate__(self) -> dict[str, Any]:
        # A copy trains the same rows, so gradients that went with it would be applied twice.
        return {**super().__getstate__(), "_gradients": [], "_fetches": set()}

    def _apply(self, fn: Callable[[Any], Any], recurse: bool = True) -> Any:
        """Where `to`, `cuda` and their like arrive."""
        self._device = fn(torch.empty(0, device=self._device)).device
        return super()._apply(fn, recurse)

    def _keys_of(self, given: Any) -> Keys:
        strict = is_strict(self.resource) and isinstance(self.resource, Table | TableMirror)
        return Keys.of(given, spec_of(self.resource).key_dtype, strict=strict)

    def _read(self, keys: Numbers) -> Numbers:
        if isinstance(self.resource, Table | TableMirror):
            return self.resource.find(keys)
        return self.resource.lookup(keys)

    def _fetched(self, given: Any) -> Fetched:
        """The keys as a Fetched. One that is given must be for this module's resource."""
        if not isinstance(given, Fetched):
            return Fetched(self, given)
        if given._resource is not self.resource:
            raise bad_argument("fetched keys", f"for this module's {self.resource!r}", given)
        return given

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def _gather(self, given: Any) -> tuple[Any, Any, Any]:
        """The distinct keys' rows, each key's position among them, and the result's dtype."""
        given = self._fetched(given)
        device, distinct = given._device or self._device, given._keys.distinct
        rows = _to_tensor(_rows_of(given)).to(device)
        dtype = rows.dtype
        # Sums of 16-bit floats, gradients included, are made in 32 bits.
        rows = rows.to(torch.promote_types(dtype, torch.float32))
        is_learning = self.training and not self._is_frozen and torch.is_grad_enabled()
        if is_learning and spec_of(self.resource).mutable:
            gradients = self._gradients

            def keep(leaf: Any) -> None:
                gradients.append(Gradients(distinct, leaf.grad.detach().cpu().numpy()))
                leaf.grad = None

            # Unlike a plain hook, it is not run by torch.autograd.grad.
            rows.requires_grad_().register_post_accumulate_grad_hook(keep)
        return rows, torch.from_numpy(given._keys.positions).to(device), dtype


class RemoteEmbedding(RemoteModule):
    """`torch.nn.Embedding` over a table, an embedding or a mirror, whose rows are floats.

    It learns if the resource is mutable, the module is in training mode and gradients are enabled.
    It has no parameters: `tensortable.torch.step` has the resource's own optimizer move the rows.
    """

    def forward(self, input: Any) -> Any:
        """The row of each key, on the keys' device. For strings and arrays, on the module's."""
        rows, positions, dtype = self._gather(input)
        picked = rows.index_select(0, positions.reshape(-1))
        return picked.reshape(positions.shape + rows.shape[1:]).to(dtype)


class RemoteEmbeddingBag(RemoteModule):
    """`torch.nn.EmbeddingBag` over a table, an embedding or a mirror. See `RemoteEmbedding`."""

    def __init__(
        self,
        resource: Resource,
        *,
        mode: Literal["sum", "mean", "max"] = "mean",
        include_last_offset: bool = False,
    ) -> None:
        super().__init__(resource)
        self.mode = checked_choice(mode, "mode", ("sum", "mean", "max"))
        self.include_last_offset = checked_flag(include_last_offset, "include_last_offset")

    def forward(self, input: Any, offsets: Any = None, per_sample_weights: Any = None) -> Any:
        """One row for each row of 2-D keys, or for each bag that `offsets` starts in 1-D keys."""
        rows, positions, dtype = self._gather(input)
        if offsets is not None and positions.ndim == 1:
            offsets = self._checked_offsets(offsets, len(positions)).to(rows.device)
        elif offsets is not None or positions.ndim != 2:
            raise InvalidArgumentError(
                "keys must be 1-D with offsets, or 2-D without; got the shape "
                f"{tuple(positions.shape)} {'without' if offsets is None else 'with'} them",
                Reason.BAD_SHAPE,
            )
        else:
            bags, length = positions.shape
            offsets = torch.arange(bags + self.include_last_offset, device=rows.device) * length
        if (weights := per_sample_weights) is not None:
            weights = torch.as_tensor(weights, dtype=rows.dtype, device=rows.device)
            if self.mode != "sum":
                raise bad_argument("mode", "'sum', to go with per_sample_weights", self.mode)
            if weights.shape != positions.shape:
                expected = f"that of the keys, {tuple(positions.shape)}"
                raise bad_argument("per_sample_weights' shape", expected, tuple(weights.shape))
            weights = weights.reshape(-1)
        pooled = torch.nn.functional.embedding_bag(
            positions.reshape(-1),
            rows.reshape(len(rows), rows.shape[1:].numel()),
            offsets,
            mode=self.mode,
            per_sample_weights=weights,
            include_last_offset=self.include_last_offset,
        )
        return pooled.reshape(pooled.shape[:1] + rows.shape[1:]).to(dtype)

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, mode={self.mode!r}"

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def _checked_offsets(self, given: Any, count: int) -> Any:
        """torch's kernels trust them, and can answer wrongly or read out of bounds."""
        offsets = to_integers(given.cpu() if torch.is_tensor(given) else given, "offsets")
        bounds = offsets.astype(np.int64).reshape(-1)
        closed = bounds if self.include_last_offset else np.append(bounds, count)
        is_whole = offsets.ndim == 1 and len(closed) and closed[0] == 0 and closed[-1] == count
        if not is_whole or (closed[1:] < closed[:-1]).any():
            end = "end at" if self.include_last_offset else "not pass"
            expected = f"1-D, start at 0, never decrease, and {end} the {count:,} keys"
            raise bad_argument("offsets", expected, offsets)
        return torch.from_numpy(bounds)


def _rows_of(fetched: Fetched) -> Numbers:
    """Waits for the rows, and restates an error about a key in the user's terms."""
    try:
        return fetched._rows()
    except TensorTableError as error:
        if error.reason not in (Reason.KEY_NOT_FOUND, Reason.ID_OUT_OF_RANGE):
            raise
        # The message speaks of the call that was made, and not of the one that the user wrote.
        note = "positions count distinct keys"
        if error.reason == Reason.KEY_NOT_FOUND:
            note += ", and a module's default is its table's initializer"
        raise type(error)(f"{error} ({note})", error.reason) from None


def _to_tensor(rows: Numbers) -> Any:
    if rows.dtype.name == "bfloat16":
        # torch does not know numpy's, so the bits cross as integers.
        return torch.from_numpy(rows.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(rows)
