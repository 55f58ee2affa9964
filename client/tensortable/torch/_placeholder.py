"""The parameter that stands for a module's remote rows, and how optimizers and DDP pass it by."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.optim.optimizer import register_optimizer_step_post_hook as after_steps
from torch.optim.optimizer import register_optimizer_step_pre_hook as before_steps

from tensortable import Embedding, Table
from tensortable.torch._grad_view import GradView, drop_unless_missed, is_being_inspected
from tensortable.torch._gradients import Gradient, Part
from tensortable.torch._valueless import Valueless
from tensortable_core.errors import FailedPreconditionError, Reason
from tensortable_core.parameters import bad_argument


class Placeholder(Valueless, torch.nn.Parameter):  # type: ignore[misc]
    """An empty parameter, whose `grad` is the gradient of the remote rows.

    So whatever torch does through `parameters()` reaches those rows. Autograd and DDP see only
    the empty gradient beneath this property.
    """

    @staticmethod
    def of(gradient: Gradient, like: Any, requires_grad: bool) -> Placeholder:
        """One with the dtype and the device of `like`."""
        _install_hooks()
        gradient.move_to(like.device)
        placeholder = Placeholder(like.new_empty(gradient.no_rows.shape))
        placeholder.gradient = gradient
        placeholder.register_post_accumulate_grad_hook(gradient.accept)
        placeholder.requires_grad = requires_grad
        return placeholder

    @property
    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def grad(self) -> GradView | None:
        gradient = self.gradient
        # A rank with no gradient of its own must still take part in the others' clipping.
        exists = gradient.parts or (self.requires_grad and gradient.ranks())
        is_hidden = gradient.is_hidden or is_being_inspected()
        return GradView.of(gradient) if exists and not is_hidden else None

    @grad.setter
    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def grad(self, given: Any) -> None:
        gradient = self.gradient
        if isinstance(given, GradView) and given.gradient is gradient:
            return
        if given is None or not given.numel():
            drop_unless_missed(gradient)
            return
        keys, rows = gradient.whole()
        if given.shape != rows.shape:
            expected = f"None, or of its present shape {tuple(rows.shape)}"
            raise bad_argument("a remote module's gradient", expected, tuple(given.shape))
        gradient.parts = [Part(keys, given.detach().to(rows))]

    def register_hook(self, hook: Callable[[Any], Any]) -> Any:
        """A hook sees the rows' gradient. One that gives another may have taken places for keys."""
        gradient = self.gradient

        def checked(_empty: Any) -> None:
            with gradient.of_running_pass() as own:
                view = GradView.of(own, is_tied=False)
                result = hook(view)
            if result is not None and result is not view:
                raise FailedPreconditionError(
                    f"a hook on a parameter cannot replace the gradient of {gradient.resource!r}; "
                    "change it in place, or put the hook on the module's result. "
                    "tensortable.torch.local_parameters(model) gives the other parameters",
                    Reason.BAD_ARGUMENT,
                )

        return super().register_hook(checked)

    def converted(self, like: Any) -> Placeholder:
        """It on another device or with another dtype. Optimizers need it to stay one object."""
        with torch._C.DisableTorchFunctionSubclass():
            if not torch._has_compatible_shallow_copy_type(self, like):
                return Placeholder.of(self.gradient, like, self.requires_grad)
            self.gradient.move_to(like.device)
            torch.Tensor.grad.__set__(self, None)
            self.data = like.new_empty(self.shape)
        return self

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        # A copy trains the same rows, so a gradient that went with it would be applied twice.
        return _unpickled, (self.gradient.resource, self.new_empty(0), self.requires_grad)

    def __deepcopy__(self, memo: Any) -> Placeholder:
        raise FailedPreconditionError(
            f"a deep copy would share the rows of {self.gradient.resource!r}, and change as they "
            "train; to keep a model as it is now, use tensortable.torch.save(model, folder), or "
            "build one on resource.copy()",
            Reason.MUTABLE,
        )


if torch.__version__ < "2.8":
    # These releases keep a subclass in a compiled graph only if it is listed.
    torch._dynamo.config.traceable_tensor_subclasses.add(Placeholder)


def _unpickled(resource: Table | Embedding, like: Any, requires_grad: bool) -> Placeholder:
    return Placeholder.of(Gradient(resource), like, requires_grad)


def local_parameters(model: torch.nn.Module) -> Iterator[torch.nn.Parameter]:
    """`model.parameters()` without the placeholders that stand for remote rows."""
    return (it for it in model.parameters() if not isinstance(it, Placeholder))


@functools.cache
def _install_hooks() -> None:
    """Only a process that has a placeholder pays for these."""
    before_steps(torch.compiler.disable(_before_step))
    after_steps(torch.compiler.disable(_after_step))
    torch.nn.modules.module.register_module_module_registration_hook(_on_wrapping)


def _passed_by(optimizer: Any) -> list[Placeholder]:
    """The placeholders in an optimizer that cannot move their rows."""
    if getattr(optimizer, "_steps_remote_rows", False):
        return []
    groups = optimizer.param_groups
    return [it for group in groups for it in group["params"] if type(it) is Placeholder]


def _hide(placeholders: list[Placeholder], *, hidden: bool) -> None:
    for placeholder in placeholders:
        placeholder.gradient.is_hidden = hidden
        # A compiled optimizer checks the gradient beneath the property.
        torch.Tensor.grad.__set__(placeholder, None)


def _before_step(optimizer: Any, args: Any, kwargs: Any) -> Any:
    """Hides the gradients, so that any optimizer skips the placeholders and keeps no state."""
    if not (placeholders := _passed_by(optimizer)):
        return None
    _hide(placeholders, hidden=True)

    def showing(closure: Any) -> Any:
        def run() -> Any:
            _hide(placeholders, hidden=False)
            loss = closure()
            _hide(placeholders, hidden=True)
            return loss

        return run

    if len(args) > 1 and callable(args[1]):
        args = (args[0], showing(args[1]), *args[2:])
    elif callable(kwargs.get("closure")):
        kwargs = {**kwargs, "closure": showing(kwargs["closure"])}
    return args, kwargs


def _after_step(optimizer: Any, args: Any, kwargs: Any) -> None:
    for placeholder in _passed_by(optimizer):
        placeholder.gradient.is_hidden, placeholder.gradient.is_passed_over = False, True


def _on_wrapping(parent: Any, name: str, model: Any) -> None:
    """Notes DDP's group, and keeps DDP from waiting for a module that a rank does not use."""
    if name != "module" or not isinstance(parent, torch.nn.parallel.DistributedDataParallel):
        return
    # DDP refuses a model that leaves it nothing to reduce.
    has_others = any(it.requires_grad for it in local_parameters(model))
    for path, parameter in model.named_parameters(remove_duplicate=False):
        if isinstance(parameter, Placeholder):
            parameter.gradient.ddp_group = weakref.ref(parent.process_group)
            if has_others:
                parent.parameters_to_ignore.add(path)
