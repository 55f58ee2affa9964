"""The torch optimizer for remote rows."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import Any

import torch

from tensortable.adapters import checked_flag
from tensortable.torch._gradients import Gradient
from tensortable.torch._placeholder import Placeholder
from tensortable.torch._resources import identities
from tensortable.torch._sending import send, settle
from tensortable.torch._stepping import learning_modules
from tensortable_core.errors import FailedPreconditionError, Reason
from tensortable_core.parameters import bad_argument


class RemoteOptimizer(torch.optim.Optimizer):  # type: ignore[misc]
    """Steps the rows of all the remote modules in `model`, each by its resource's own optimizer.

    Each resource has a parameter group, whose `lr` starts at the resource's. With `local`, an
    optimizer for the model's other parameters, its groups follow, and this one steps both.

    The ranks of `group` take one step, with the mean of their gradients. It defaults to the group
    of the DistributedDataParallel around the model, and then to all ranks. With `independent`, each
    rank's step applies on its own.

    Unless `blocking`, a step returns once its gradients are on their way. The results are the same.
    """

    _steps_remote_rows = True

    def __init__(
        self,
        model: torch.nn.Module,
        *,
        local: torch.optim.Optimizer | None = None,
        group: Any = None,
        independent: bool = False,
        blocking: bool = True,
    ) -> None:
        if isinstance(local, RemoteOptimizer) or not isinstance(
            local, torch.optim.Optimizer | None
        ):
            raise bad_argument("local", "a torch optimizer of local parameters", local)
        self._blocking = checked_flag(blocking, "blocking")
        self._learners = learning_modules(model, group, independent)
        self._local = local
        placeholders = list(dict.fromkeys(module._placeholder for module in self._learners))
        resources = [placeholder.gradient.resource for placeholder in placeholders]
        tied: dict[Hashable, list[Placeholder]] = {}
        for identity, placeholder in zip(identities(resources), placeholders, strict=True):
            tied.setdefault(identity, []).append(placeholder)
        groups = []
        # Frozen modules whose resources have no optimizer.
        self._unable: list[Gradient] = []
        for own in tied.values():
            if optimizer := own[0].gradient.resource.info().optimizer:
                groups.append({"params": own, "lr": optimizer.lr})
            elif any(placeholder.requires_grad for placeholder in own) or len(tied) == 1:
                raise _no_optimizer(own[0].gradient)
            else:
                self._unable += [placeholder.gradient for placeholder in own]
        if not groups:
            raise _no_optimizer(self._unable[0])
        self._remote_groups = len(groups)
        super().__init__(groups, {})
        if local is not None:
            _remove_placeholders(local)
            self._adopt(local)
            # Loading gives it new groups and a new state.
            local.register_load_state_dict_post_hook(self._adopt)

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Sends the gradients in one round trip. As in torch, they stay until `zero_grad`."""
        loss = None
        if closure is not None:
            with torch.enable_grad():
                loss = closure()
        self._send()
        if self._local is not None:
            self._local.step()
        return loss

    def wait(self) -> None:
        """Returns once the last step has been applied, or raises its error."""
        settle(self._learners)

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        """A group that is added later is of local parameters, and goes to `local`."""
        if len(self.param_groups) < self._remote_groups:
            super().add_param_group(param_group)
        elif self._local is None:
            raise bad_argument("local", "given, to step groups that are added later", None)
        else:
            self._local.add_param_group(param_group)
            self._adopt(self._local)

    def state_dict(self) -> Any:
        """The learning rates, and the state of `local`. The rows' state is on the server."""
        self.wait()
        return super().state_dict()

    def load_state_dict(self, state_dict: Any) -> None:
        super().load_state_dict(state_dict)
        if self._local is not None:
            groups = self.param_groups[self._remote_groups :]
            self._local.__setstate__({"state": self.state, "param_groups": groups})

    def __getstate__(self) -> dict[str, Any]:
        own = ("_blocking", "_learners", "_local", "_remote_groups")
        return {**super().__getstate__(), **{it: getattr(self, it) for it in own}, "_unable": []}

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def _send(self) -> None:
        groups = self.param_groups[: self._remote_groups]
        rates = {it.gradient: float(group["lr"]) for group in groups for it in group["params"]}
        send(self._learners, rates, self._check_able, blocking=self._blocking)

    def _check_able(self) -> None:
        for gradient in self._unable:
            if gradient.parts:
                raise _no_optimizer(gradient)

    def _adopt(self, local: Any) -> None:
        """Shares its groups and state, so that schedulers, scalers and checkpoints reach them."""
        self.param_groups[self._remote_groups :] = local.param_groups
        self.state = local.state


def _remove_placeholders(optimizer: Any) -> None:
    """Or a pass over all the groups, as for clipping, would count their gradients twice."""
    for group in optimizer.param_groups:
        is_kept = [not isinstance(it, Placeholder) for it in group["params"]]
        for name in {"params", "param_names"} & group.keys():
            group[name][:] = [it for it, kept in zip(group[name], is_kept, strict=True) if kept]
    for placeholder in [it for it in optimizer.state if isinstance(it, Placeholder)]:
        del optimizer.state[placeholder]


def _no_optimizer(gradient: Gradient) -> FailedPreconditionError:
    return FailedPreconditionError(
        f"{gradient.resource!r} has no optimizer, so it cannot learn; give it one when you create "
        "it or with configure, or freeze its module with requires_grad_(False)",
        Reason.NO_OPTIMIZER,
    )
