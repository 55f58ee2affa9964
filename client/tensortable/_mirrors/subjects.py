"""What a mirror is of, and where its copies are kept."""

from __future__ import annotations

import contextlib
import os
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from tensortable._operations import catalog
from tensortable._operations.target import Target
from tensortable._session import Session
from tensortable_core.errors import DataLossError, FailedPreconditionError, Reason
from tensortable_core.names import checked_name, label
from tensortable_core.parameters import bad_argument
from tensortable_core.proto.resource_pb2 import Description
from tensortable_core.spec import Kind
from tensortable_core.wire.specs import spec_from_message

if TYPE_CHECKING:
    from tensortable._mirrors.cache import Cache


@dataclass(frozen=True)
class Subject:
    """A name on a server or, with `pinned`, one resource."""

    session: Session
    kind: Kind
    container: str
    name: str | None
    cache_dir: Path | None
    pinned: Target | None = None

    @staticmethod
    def of(session: Session, target: Target, cache_dir: object) -> Subject:
        """What a handle points at. It keeps the handle's pin until it is dropped."""
        target.check_open()
        pinned = target.lend() if target.is_pinned else None
        directory = checked_directory(cache_dir)
        return Subject(session, target.kind, target.container, target.name, directory, pinned)

    @staticmethod
    def named(
        session: Session, kind: Kind, container: str, name: str, cache_dir: object
    ) -> Subject:
        return Subject(session, kind, container, checked_name(name), checked_directory(cache_dir))

    @property
    def label(self) -> str:
        return f"the mirror of {label(self.kind, self.container, self.name)}"

    def describe(self, timeout: float | None) -> Description:
        context = self.session.begin(timeout)
        if self.pinned:
            return self.pinned.describe(context)
        return catalog.describe(context, self.container, self.name or "")

    def check_mirrorable(self, version: Description) -> None:
        spec_from_message(version.spec).check_kind(self.kind)
        if version.damage:
            raise DataLossError(version.damage, Reason.DAMAGED)
        if not version.initialized:
            raise FailedPreconditionError("it has not been initialized yet", Reason.NOT_INITIALIZED)

    def cache(self, *origin: str) -> Cache:
        return cache_for(self.session, self.cache_dir, self.container, *origin)


def cache_for(session: Session, directory: Path | None, container: str, *origin: str) -> Cache:
    # Here, so that the rest of the client imports where there is no fcntl.
    from tensortable._mirrors.cache import Cache

    address = session.settings.address
    # A relative path means another socket in another working directory.
    if address.startswith("unix:") and not address.startswith("unix:/"):
        address = f"unix:{Path(address.removeprefix('unix:')).absolute()}"
    return Cache(directory, address, container, *origin)


def checked_directory(given: object) -> Path | None:
    if given is None:
        return None
    if isinstance(given, str | os.PathLike) and given != "" and "\0" not in str(given):
        with contextlib.suppress(RuntimeError, TypeError):
            return Path(given).expanduser().absolute()
    raise bad_argument("cache_dir", "a path", given)
