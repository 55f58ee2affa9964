"""A model's local weights and remote rows in one folder, as of one step.

Each save writes a subfolder of its own, and then renames a file that names it.
"""

from __future__ import annotations

import contextlib
import os
import re
import secrets
import shutil
import zipfile
from collections.abc import Hashable, Iterator
from pathlib import Path
from typing import Any

import torch

from tensortable import Embedding
from tensortable.adapters import last_seen, save_together, spec_of
from tensortable.torch import _state_file
from tensortable.torch._modules import STEPS, RemoteModule, remote_modules
from tensortable.torch._ranks import Ranks, check_group, together
from tensortable.torch._resources import identities
from tensortable.torch._sending import settle
from tensortable_core.errors import FailedPreconditionError, InvalidArgumentError, Reason, quoted

_CURRENT = "CURRENT"
_LOCAL = "local.npz"
_SUBFOLDER = re.compile(r"checkpoint-[0-9a-f]{16}")
_FORMAT = 1


def save(model: torch.nn.Module, folder: str | os.PathLike[str], extra: Any = None) -> None:
    """Saves the local weights, and the rows and optimizer state of every mutable resource.

    `extra` is whatever else the run needs, such as state_dicts and the epoch, and `load` returns
    it. The folder's earlier checkpoint stays whole until this one is on disk. In a group, call it
    on one rank, between two steps.
    """
    settle(remote_modules(model))
    model = _unwrapped(model)
    resources = _resources(model)
    weights = model.state_dict()
    for name in [name for name in weights if name.rpartition(".")[2] == STEPS]:
        del weights[name]
    state = {"format": _FORMAT, "weights": weights, "rows": _outline(resources), "extra": extra}
    root = Path(folder).expanduser()
    root.mkdir(parents=True, exist_ok=True)
    with _locked(root, is_writing=True):
        # What a save that was cut off left behind may be large.
        _remove_all_but_current(root)
        draft = root / f"checkpoint-{secrets.token_hex(8)}"
        draft.mkdir()
        try:
            with (draft / _LOCAL).open("wb") as file:
                _state_file.write(state, file)
            by_server: dict[str, dict[Path, Any]] = {}
            for path, resource in _files(draft, resources).items():
                by_server.setdefault(last_seen(resource).address, {})[path] = resource
            for files in by_server.values():
                save_together(files)
            (draft / _CURRENT).write_text(draft.name)
            for path in (*draft.iterdir(), draft, root):
                _sync(path)
            (draft / _CURRENT).replace(root / _CURRENT)
            _sync(root)
            _sync(root.parent)
        finally:
            _remove_all_but_current(root)


def load(model: torch.nn.Module, folder: str | os.PathLike[str], *, group: Any = None) -> Any:
    """Puts the model and its live resources back as `save` found them, and returns its `extra`.

    With a process group, every rank calls it, and only the first restores the rows. A folder
    with no checkpoint raises FileNotFoundError.
    """
    modules = remote_modules(model)
    check_group(group)
    model, root = _unwrapped(model), Path(folder).expanduser()
    device = modules[0]._like.device if modules else torch.device("cpu")
    ranks = None if group is None else Ranks(group, device)
    with together(ranks), contextlib.suppress(InvalidArgumentError):
        # A step that was refused no longer matters, as its rows are about to be replaced.
        settle(modules)
    # All ranks are here by now, so none of them waits for this lock in a save.
    with contextlib.ExitStack() as stack:
        with together(ranks):
            stack.enter_context(_locked(root, is_writing=False))
            current, resources = _current(root), _resources(model)
            state, files = _read(current), _files(current, resources)
            _check_fits(state, model, resources)
            if missing := [path for path in files if not path.is_file()]:
                raise InvalidArgumentError(f"the checkpoint lacks {missing[0]}", Reason.BAD_FILE)
        with together(ranks):
            if ranks is None or not ranks.own:
                for path, resource in files.items():
                    resource.restore(path)
    for module in modules:
        module.zero_grad()
    model.zero_grad()
    model.load_state_dict(state["weights"])
    return state["extra"]


def _unwrapped(model: Any) -> Any:
    """The model inside DDP and torch.compile, whose prefixes would tie a checkpoint to them."""
    wrappers = torch.nn.parallel.DistributedDataParallel | torch.nn.DataParallel
    if isinstance(model, wrappers):
        return _unwrapped(model.module)
    return _unwrapped(model._orig_mod) if "_orig_mod" in model._modules else model


def _resources(model: Any) -> list[tuple[list[str], Any]]:
    """Each mutable resource, after the names of its modules."""
    named: dict[str, Any] = {
        name: module.resource
        for name, module in model.named_modules()
        if isinstance(module, RemoteModule) and spec_of(module.resource).mutable
    }
    resources: dict[Hashable, tuple[list[str], Any]] = {}
    for identity, name in zip(identities(list(named.values())), named, strict=True):
        resources.setdefault(identity, ([], named[name]))[0].append(name)
    return sorted(((sorted(names), it) for names, it in resources.values()), key=lambda it: it[0])


def _files(subfolder: Path, resources: list[tuple[list[str], Any]]) -> dict[Any, Any]:
    return {subfolder / f"rows-{at}.safetensors": it for at, (_, it) in enumerate(resources)}


def _outline(resources: list[tuple[list[str], Any]]) -> dict[str, str]:
    """What each resource holds, by the names of its modules."""
    return {" and ".join(names): _described(resource) for names, resource in resources}


def _described(resource: Any) -> str:
    """All that a restore needs to be the same, so that none fails after another has run."""
    info, spec = resource.info(), spec_of(resource)
    if isinstance(resource, Embedding):
        return f"an embedding of {info.size:,} rows of {spec.fields[0]}"
    return f"a table of {spec.key_dtype} to {spec.fields[0]} with initializer={info.initializer}"


def _read(subfolder: Path) -> Any:
    try:
        state = _state_file.read(subfolder / _LOCAL)
    except (zipfile.BadZipFile, EOFError, KeyError, ValueError) as error:
        message = f"{subfolder / _LOCAL} is damaged: {error}"
        raise InvalidArgumentError(message, Reason.BAD_FILE) from None
    if state["format"] > _FORMAT:
        message = f"{subfolder} was saved by a newer version of TensorTable"
        raise FailedPreconditionError(message, Reason.NEWER_FORMAT)
    return state


def _check_fits(state: Any, model: Any, resources: list[tuple[list[str], Any]]) -> None:
    """Raises before anything has changed, if the checkpoint is of another model."""

    def shapes(weights: Any) -> dict[str, str]:
        return {
            name: f"the shape {tuple(it.shape)}" if torch.is_tensor(it) else "other state"
            for name, it in weights.items()
            if name.rpartition(".")[2] != STEPS
        }

    saved = {**shapes(state["weights"]), **state["rows"]}
    wanted = {**shapes(model.state_dict()), **_outline(resources)}
    for name, module in model.named_modules():
        if (
            name in saved
            and isinstance(module, RemoteModule)
            and not spec_of(module.resource).mutable
        ):
            raise FailedPreconditionError(
                f"the checkpoint has rows for {quoted(name)}, but {module.resource!r} is static; "
                "give a model on copies its local weights with load_state_dict",
                Reason.STATIC,
            )
    for name in {**saved, **wanted}:
        if saved.get(name) != wanted.get(name):
            raise InvalidArgumentError(
                f"the checkpoint is of another model: for {quoted(name)} it has "
                f"{saved.get(name, 'nothing')}, and the model has {wanted.get(name, 'nothing')}",
                Reason.SPEC_MISMATCH,
            )


def _current(root: Path) -> Path:
    name = (root / _CURRENT).read_text().strip()
    if not _SUBFOLDER.fullmatch(name):
        raise InvalidArgumentError(f"{root / _CURRENT} names no checkpoint", Reason.BAD_FILE)
    return root / name


def _remove_all_but_current(root: Path) -> None:
    current = _current(root) if (root / _CURRENT).exists() else None
    for path in root.iterdir():
        if _SUBFOLDER.fullmatch(path.name) and path != current:
            shutil.rmtree(path, ignore_errors=True)


@contextlib.contextmanager
def _locked(root: Path, *, is_writing: bool) -> Iterator[None]:
    """Keeps one save from removing what another is writing, or what a load is reading."""
    # Here, so that the modules import where there is no fcntl.
    import fcntl

    # NFS locks a file only in the way that it was opened.
    with (root / "LOCK").open("ab" if is_writing else "rb") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX if is_writing else fcntl.LOCK_SH)
        try:
            yield
        finally:
            # Closing it is not enough, as a forked loader may share the descriptor.
            fcntl.flock(lock, fcntl.LOCK_UN)


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
