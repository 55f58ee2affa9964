"""The modules, which read rows in the forward pass and keep their gradient in the backward pass."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable
from typing import Any, Literal, Self

import numpy as np
import torch

from tensortable import Client, Embedding, EmbeddingMirror, Table, TableMirror
from tensortable.adapters import check_type, checked_choice, checked_flag, spec_of
from tensortable.torch import _in_flight, _ops
from tensortable.torch._features import is_traceable, trace_all
from tensortable.torch._gradients import Gradient
from tensortable.torch._ops import Traced
from tensortable.torch._placeholder import Placeholder
from tensortable.torch._reads import Fetched, Read, Resource, Source, check_source
from tensortable_core.errors import FailedPreconditionError, InvalidArgumentError, Reason
from tensortable_core.optimizers import Optimizer
from tensortable_core.parameters import bad_argument

# A module's one entry in a state_dict.
STEPS = "remote_steps"


class RemoteModule(torch.nn.Module):  # type: ignore[misc]
    """A module whose rows are in a table, an embedding or a mirror."""

    def __init__(self, resource: Resource, *, padding_idx: int | str | bytes | None = None) -> None:
        super().__init__()
        check_type(resource, "resource", Table, Embedding, TableMirror, EmbeddingMirror)
        spec = spec_of(resource)
        if spec.is_record or not spec.fields[0].dtype.is_float:
            raise InvalidArgumentError(
                f"a remote module needs rows of floats; {resource!r} is a {spec}", Reason.BAD_DTYPE
            )
        self._padding_idx = _checked_padding(resource, padding_idx)
        # It has the results' dtype and device. It is no buffer, which DDP would broadcast.
        self._like = torch.empty(0, dtype=getattr(torch, str(spec.fields[0].dtype)))
        self._bind(resource, has_placeholder=spec.mutable)

    @classmethod
    def from_pretrained(
        cls,
        embeddings: Any,
        freeze: bool = True,
        *,
        client: Client,
        name: str | None = None,
        optimizer: Optimizer | None = None,
        **options: Any,
    ) -> Self:
        """Uploads a matrix as an embedding, which is static unless it has an `optimizer`.

        If the name has a matching embedding, that is used as it is, so every rank and a restarted
        job may call this. The options are the constructor's.
        """
        check_type(client, "client", Client)
        if not checked_flag(freeze, "freeze") and optimizer is None:
            raise bad_argument("optimizer", "given with freeze=False, such as tt.Sgd(0.1)", None)
        matrix = embeddings.detach().cpu() if torch.is_tensor(embeddings) else embeddings
        learns = optimizer is not None
        resource = client.create_embedding(
            name, matrix, mutable=learns, optimizer=optimizer, exist_ok=learns and name is not None
        )
        module = cls(resource, **options)
        # Even if it is static, so that thawing it later raises at the step.
        module._bind(resource, has_placeholder=True)
        return module.requires_grad_(not freeze)

    @property
    def resource(self) -> Resource:
        return self._source.resource

    @resource.setter
    def resource(self, resource: Resource) -> None:
        self._bind(resource, has_placeholder=spec_of(resource).mutable)

    @property
    def _placeholder(self) -> Any:
        """Its `weight`, or None if it has none because the rows are static."""
        return self._parameters.get("weight")

    @property
    def padding_idx(self) -> int | str | bytes | None:
        return self._padding_idx

    @property
    def embedding_dim(self) -> int:
        """The count of numbers in a row."""
        return math.prod(self._source.row_shape)

    @property
    def num_embeddings(self) -> int:
        """The count of rows now. It asks the server."""
        self._finish_steps()
        return self.resource.size()

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        """Freezes or thaws the rows. Those of a static resource or a mirror never move."""
        super().requires_grad_(requires_grad)
        return self

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Drops the gradient so far, even if a local optimizer has stepped."""
        if self._source.gradient:
            self._source.gradient.drop()

    def register_parameter(self, name: str, param: Any) -> None:
        """Refuses another `weight`, which no read would use."""
        if name == "weight" and param is not self._placeholder:
            raise FailedPreconditionError(
                f"the module reads {self.resource!r}, and would ignore another weight; to start "
                "from a matrix use from_pretrained, and to tie modules build them on one resource",
                Reason.BAD_ARGUMENT,
            )
        super().register_parameter(name, param)

    def extra_repr(self) -> str:
        padding = "" if self.padding_idx is None else f", padding_idx={self.padding_idx!r}"
        return f"{self.resource!r}{padding}"

    def _bind(self, resource: Any, *, has_placeholder: bool) -> None:
        if not has_placeholder:
            self._parameters.pop("weight", None)
        elif self._placeholder is None:
            self._parameters["weight"] = Placeholder.of(Gradient(resource), self._like, True)
        else:
            self._placeholder.gradient.resource = resource
        gradient = None if self._placeholder is None else self._placeholder.gradient
        self._source = Source(resource, self._padding_idx, gradient)

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_source": None, "resource": self.resource}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        resource = self.__dict__.pop("resource")
        self._bind(resource, has_placeholder=self._placeholder is not None)

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        """The placeholder refuses this, unless the rows are static."""
        twin = memo[id(self)] = object.__new__(type(self))
        if (own := self._placeholder) is not None and not spec_of(self.resource).mutable:
            memo[id(own)] = copy.copy(own)
        twin.__setstate__(copy.deepcopy(self.__getstate__(), memo))
        return twin

    def _apply(self, fn: Callable[[Any], Any], recurse: bool = True) -> Any:
        """Where `to`, `cuda`, `half` and their like arrive."""
        self._like = fn(self._like)
        placeholder = self._parameters.pop("weight", None)
        try:
            return super()._apply(fn, recurse)
        finally:
            if placeholder is not None:
                self._parameters["weight"] = placeholder.converted(self._like)

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        destination.pop(prefix + "weight", None)
        if spec_of(self.resource).mutable:
            destination[prefix + STEPS] = torch.tensor(self._steps() or 0, device="cpu")

    def _load_from_state_dict(self, state_dict: Any, prefix: str, *rest: Any) -> None:
        # Older state_dicts have no count.
        saved = state_dict.pop(prefix + STEPS, None)
        if saved is not None and (steps := self._steps()) not in (None, int(saved)):
            raise FailedPreconditionError(
                f"the state_dict is of step {int(saved):,}, but {self.resource!r} is at step "
                f"{steps:,}; tensortable.torch.save and load keep the two together. To load the "
                f"local weights anyway, delete the entries whose names end in {STEPS!r}",
                Reason.CONFLICTING_VALUES,
            )
        placeholder = self._parameters.pop("weight", None)
        try:
            super()._load_from_state_dict(state_dict, prefix, *rest)
        finally:
            if placeholder is not None:
                self._parameters["weight"] = placeholder

    def _finish_steps(self) -> None:
        _in_flight.finish(_in_flight.steps_on([self.resource]))

    def _steps(self) -> int | None:
        """The step that the rows are of. Only a trained resource's static copy knows its own."""
        if not isinstance(self.resource, Table | Embedding):
            return None
        self._finish_steps()
        info = self.resource.info()
        return info.steps if info.mutable else info.copied_at_step or None

    def _gather(self, given: Any) -> tuple[Any, Any]:
        """The distinct keys' rows, in at least 32 bits, and each key's position among them."""
        source, placeholder = self._source, self._placeholder
        learns = placeholder is not None and placeholder.requires_grad and torch.is_grad_enabled()
        if not isinstance(given, Traced) and not is_traceable(source, given):
            gathered: tuple[Any, Any] = self._gather_eagerly(given, learns=learns)
            return gathered
        (read,) = trace_all([(source, given)])
        if read.source.resource is not source.resource:
            raise bad_argument("fetched keys", f"for this module's {self.resource!r}", "another's")
        device = read.device or self._like.device
        rows = self._converted(read.rows, device)
        if learns:
            # torch 2.6 and 2.7 cannot trace a call that a parameter's subclass overrides.
            with torch._C.DisableTorchFunctionSubclass():
                rows = _ops.track_in_graph(rows, placeholder, read.distinct, source.ticket)
        return rows, read.positions.to(device)

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def _gather_eagerly(self, given: Any, *, learns: bool) -> tuple[Any, Any]:
        if torch.jit.is_tracing():
            raise FailedPreconditionError(
                f"a trace would give these rows of {self.resource!r} for any keys; use "
                "torch.compile, or trace a model that takes the module's result as its input",
                Reason.BAD_ARGUMENT,
            )
        source = self._source
        if isinstance(given, Fetched):
            read, device = given._read, given._device
            check_source(read, source)
        else:
            read, device = Read(source, given), given.device if torch.is_tensor(given) else None
        device = device or self._like.device
        rows = self._converted(read.rows(), device)
        if learns:
            rows = _ops.Track.apply(rows, self._placeholder, read.keys.distinct, source)
        return rows, read.positions.to(device)

    def _converted(self, rows: Any, device: Any) -> Any:
        dtype = self._like.dtype
        # Rounded first, as the weights of a local module of this dtype would be.
        return rows.to(device, dtype).to(torch.promote_types(dtype, torch.float32))


class RemoteEmbedding(RemoteModule):
    """`torch.nn.Embedding` over a table, an embedding or a mirror, whose rows are floats.

    A `RemoteOptimizer` has the resource's own optimizer move the rows. The key `padding_idx` gets
    no gradient, and gives zeros if it has no row.
    """

    def forward(self, input: Any) -> Any:
        """The row of each key, on the keys' device. For strings and arrays, on the module's."""
        rows, positions = self._gather(input)
        picked = rows.index_select(0, positions.reshape(-1))
        if positions.ndim != 1:
            picked = picked.reshape(positions.shape + rows.shape[1:])
        return picked.to(self._like.dtype)


class RemoteEmbeddingBag(RemoteModule):
    """`torch.nn.EmbeddingBag` over a table, an embedding or a mirror. See `RemoteEmbedding`."""

    def __init__(
        self,
        resource: Resource,
        *,
        mode: Literal["sum", "mean", "max"] = "mean",
        include_last_offset: bool = False,
        padding_idx: int | str | bytes | None = None,
    ) -> None:
        super().__init__(resource, padding_idx=padding_idx)
        self.mode = checked_choice(mode, "mode", ("sum", "mean", "max"))
        self.include_last_offset = checked_flag(include_last_offset, "include_last_offset")

    def forward(self, input: Any, offsets: Any = None, per_sample_weights: Any = None) -> Any:
        """One row for each row of 2-D keys, or for each bag that `offsets` starts in 1-D keys."""
        rows, positions = self._gather(input)
        if offsets is not None and positions.ndim == 1:
            is_traced = torch.compiler.is_compiling() and torch.is_tensor(offsets)
            check = _ops.checked_offsets_in_graph if is_traced else _checked_offsets_eagerly
            offsets = check(offsets, positions.shape[0], is_closed=self.include_last_offset)
            offsets = offsets.to(rows.device)
        elif offsets is not None or positions.ndim != 2:
            raise InvalidArgumentError(
                "keys must be 1-D with offsets, or 2-D without; got the shape "
                f"{tuple(positions.shape)} {'without' if offsets is None else 'with'} them",
                Reason.BAD_SHAPE,
            )
        else:
            bags, length = positions.shape
            offsets = (
                torch.arange(bags + int(self.include_last_offset), device=rows.device) * length
            )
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
            rows.reshape(rows.shape[0], rows.shape[1:].numel()),
            offsets,
            mode=self.mode,
            per_sample_weights=weights,
            include_last_offset=self.include_last_offset,
            padding_idx=None if self._padding_idx is None else 0,
        )
        return pooled.reshape(pooled.shape[:1] + rows.shape[1:]).to(self._like.dtype)

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, mode={self.mode!r}"


_checked_offsets_eagerly = torch.compiler.disable(_ops.checked_offsets)


def _checked_padding(resource: Resource, given: Any) -> int | str | bytes | None:
    """As in torch, a negative row number of an embedding counts from its end."""
    if isinstance(given, bool) or not isinstance(given, int | np.integer | str | bytes | None):
        raise bad_argument("padding_idx", "one key", given)
    key = int(given) if isinstance(given, np.integer) else given
    if key is None or isinstance(resource, Table | TableMirror):
        return key
    size = resource.size()
    if not (isinstance(key, int) and -size <= key < size):
        raise bad_argument("padding_idx", f"the number of one of the {size:,} rows", given)
    return key % size


def remote_modules(model: torch.nn.Module) -> list[RemoteModule]:
    if not isinstance(model, torch.nn.Module):
        raise bad_argument("model", "a torch.nn.Module", model)
    return [module for module in model.modules() if isinstance(module, RemoteModule)]
