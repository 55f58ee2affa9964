"""A release: several names that are published together, and followed as one."""

from __future__ import annotations

import base64
import contextlib
import copy
import math
import os
import time
import weakref
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from tensortable._arguments import checked_flag
from tensortable._errors import about
from tensortable._handles.embedding import Embedding
from tensortable._handles.handle import Handle
from tensortable._handles.table import Table
from tensortable._handles.tensor_map import TensorMap
from tensortable._mirrors import upkeep
from tensortable._mirrors.files import read_record, write_record
from tensortable._mirrors.mirror import EmbeddingMirror, Mirror, TableMirror
from tensortable._mirrors.sources import LiveSource, Source, StaticSource
from tensortable._mirrors.subjects import Subject, cache_for, checked_directory
from tensortable._operations import catalog
from tensortable._operations.target import Resolved, Target, add_pins
from tensortable._session import Session
from tensortable._tracing import traced
from tensortable_core.errors import NotFoundError, Reason, TensorTableError, quoted
from tensortable_core.names import checked_name
from tensortable_core.parameters import bad_argument
from tensortable_core.proto.resource_pb2 import Description, Ref
from tensortable_core.spec import ROW_KINDS, Kind

if TYPE_CHECKING:
    from tensortable._mirrors.cache import Cache

_CHECK_SECONDS = upkeep.LEAST_STALENESS / 2
_SAVE_SECONDS = 1.0
_RECORD = "release-1.json"
_HANDLES = {Kind.TABLE: Table, Kind.EMBEDDING: Embedding, Kind.MAP: TensorMap}
_MIRRORS: dict[Kind, type[Mirror]] = {Kind.TABLE: TableMirror, Kind.EMBEDDING: EmbeddingMirror}


@dataclass(frozen=True)
class Following:
    """The arguments of `follow`, checked."""

    session: Session
    container: str
    names: tuple[str, ...]
    mirror: bool
    cache_dir: Path | None
    max_staleness: float

    @staticmethod
    def of(
        session: Session,
        container: str,
        names: Sequence[str],
        mirror: object,
        cache_dir: object,
        max_staleness: object,
    ) -> Following:
        if not names:
            raise bad_argument("follow", "given one or more names", names)
        if not (mirror := checked_flag(mirror, "mirror")) and cache_dir is not None:
            raise bad_argument("cache_dir", "None without mirror=True", cache_dir)
        directory, limit = checked_directory(cache_dir), upkeep.checked_staleness(max_staleness)
        return Following(session, container, (*map(checked_name, names),), mirror, directory, limit)

    @property
    def label(self) -> str:
        return f"the release of {', '.join(map(quoted, self.names))} in {quoted(self.container)}"


class Release:
    """Made by `Client.follow`. It is thread-safe, survives fork, and pickles."""

    def __init__(self, following: Following, timeout: float | None) -> None:
        self._session, self._label = following.session, following.label
        self._watcher = _Watcher(following)
        self._turns = upkeep.Turns()
        self._is_closed = False
        self._watch(timeout)

    @property
    def names(self) -> tuple[str, ...]:
        return self._watcher.following.names

    @property
    def lag(self) -> float:
        """It has every publish that was acknowledged more than this many seconds ago."""
        return max(time.monotonic() - self._watcher.as_of, 0)

    @property
    def error(self) -> TensorTableError | None:
        """What keeps it from following the names now, if anything does."""
        return copy.copy(self._watcher.task.error)

    def current(self, *, timeout: float | None = None) -> tuple[Any, ...]:
        """A pinned handle or a mirror for each name, all as the names were at one instant.

        Each lasts for as long as it is referred to, so do not close it. This makes no call,
        except the first time after a fork or an unpickling.
        """
        watcher = self._watcher
        if not self._is_watching:
            self._watch(timeout)
        limit = watcher.following.max_staleness
        upkeep.check_usable(self._label, watcher.task.error, self.lag, limit)
        given = watcher.given
        self._check_open()
        return given

    @traced
    def sync(self, *, timeout: float | None = None) -> None:
        """Waits until it has every publish, and its mirrors every write, from before this call."""
        self._watch(timeout)
        with about(self._label):
            self._watcher.check(timeout)
        self._watcher.task.error = None
        for member in self._watcher.given:
            if isinstance(member, Mirror):
                member.sync(timeout=timeout)

    def close(self) -> None:
        """Stops following, as dropping it does. What `current` has given stays usable."""
        self._is_closed = True
        self._watcher.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_watcher": copy.copy(self._watcher)}

    def __repr__(self) -> str:
        return f"<Release{self._label.removeprefix('the release')}>"

    @property
    def _subject(self) -> tuple[str, None]:
        return self._watcher.following.container, None

    @property
    def _is_watching(self) -> bool:
        return self._watcher.pid == os.getpid()

    def _check_open(self) -> None:
        if self._is_closed:
            raise NotFoundError(f"{self._label} was closed", Reason.CLOSED)

    def _watch(self, timeout: float | None) -> None:
        """Starts this process's thread, if it has none."""
        self._check_open()
        deadline = self._session.begin(timeout).deadline
        with about(self._label), self._turns.take(deadline, "thread's first call"):
            if not self._is_watching:
                self._watcher.start(timeout)
                weakref.finalize(self, self._watcher.task.stop_later)


class _Member(NamedTuple):
    """What one name meant."""

    uid: str
    given: Handle | Mirror
    # False if it relies on another process's pin.
    is_own: bool = True

    @property
    def source(self) -> Source | None:
        return self.given._source if isinstance(self.given, Mirror) else None

    def stands_for(self, uid: str) -> bool:
        given = self.given
        is_closed = (
            given._source.is_closed if isinstance(given, Mirror) else given._target.is_closed
        )
        return self.uid == uid and self.is_own and not is_closed

    def borrowed(self) -> _Member:
        return self._replace(is_own=isinstance(self.source, StaticSource))


class _Watcher:
    """Checks the names on a thread, which holds this and not the Release."""

    def __init__(self, following: Following, members: Sequence[_Member] = ()) -> None:
        self.following = following
        self.task = upkeep.Task(f"{following.label} cannot be followed")
        # The process whose thread runs, if any does.
        self.pid = 0
        self.as_of = self._saved_at = -math.inf
        self._turns = upkeep.Turns()
        self._show(members)

    def __reduce__(self) -> tuple[Any, ...]:
        return _Watcher, (self.following, self._members), upkeep.to_wall_clock(self.as_of)

    def __setstate__(self, as_of: float) -> None:
        self.as_of = upkeep.from_wall_clock(as_of)

    def start(self, timeout: float | None) -> None:
        """Resolves the names or, if the server is away, goes on with versions that it has."""
        following, started = self.following, time.monotonic()
        self._show([member.borrowed() for member in self._members])
        self.task = upkeep.Task(f"{following.label} cannot be followed", self.task)
        saved = None if self._members else self._saved()
        try:
            if self._members or saved:
                ref = Ref(container=following.container, name=following.names[0])
                upkeep.probe(following.session, ref, timeout)
            self.check(timeout)
            self.task.error = None
        except TensorTableError as error:
            if not (upkeep.is_outage(error) and (self._members or self._reopen(saved))):
                raise
            self.task.fail(error, started)
        self.task.start(self._step, pause=_CHECK_SECONDS)
        self.pid = os.getpid()

    def close(self) -> None:
        if self.pid == os.getpid():
            self.task.stop()
        self.task.stop_later()
        self._show(())

    def _step(self) -> float:
        self.check(upkeep.background_timeout(self.following.session))
        return _CHECK_SECONDS

    def check(self, timeout: float | None) -> None:
        """Moves to what the names mean now."""
        self._check_once(timeout)
        if time.monotonic() - self.as_of > self.following.max_staleness / 2:
            # The lag counts from before any wait for the server or for a download.
            self._check_once(timeout)

    def _check_once(self, timeout: float | None) -> None:
        following, session = self.following, self.following.session
        # One at a time, or a slow one could move it back after a later one.
        with self._turns.take(session.begin(timeout).deadline, "check"):
            started, context, members = time.monotonic(), session.begin(timeout), self._members
            try:
                uids = (
                    catalog.describe(context, following.container, it).uid for it in following.names
                )
                if not (members and all(map(_Member.stands_for, members, uids))):
                    self._show(self._resolved(timeout))
                    self._saved_at = -math.inf
            except NotFoundError:
                self._forget()
                raise
            self.as_of = started
            if self.task.is_stopped:
                self._show(())
            elif following.mirror and started > self._saved_at + _SAVE_SECONDS:
                self._saved_at = started
                del members
                self._save()

    def _show(self, members: Sequence[_Member]) -> None:
        self._members = tuple(members)
        self.given = tuple(member.given for member in members)

    def _resolved(self, timeout: float | None) -> list[_Member]:
        """Pins all the names at one instant, and opens each version that is new."""
        following = self.following
        context = following.session.begin(timeout)
        refs = [Ref(container=following.container, name=name) for name in following.names]
        pins = zip(*add_pins(context, refs), strict=True)
        targets = [Target.of(context, *pair) for pair in pins]
        members = []
        for target, old in zip(targets, self._members or [None] * len(targets), strict=True):
            uid = target.resolved.uid
            is_same = old and old.stands_for(uid)
            members.append(old if old and is_same else _Member(uid, self._opened(target, timeout)))
        return members

    def _opened(self, pinned: Target, timeout: float | None) -> Handle | Mirror:
        following = self.following
        if not following.mirror:
            return _HANDLES[pinned.kind](following.session, pinned)
        with about(pinned.label):
            pinned.resolved.spec.check_kind(*ROW_KINDS)
        subject = self._subject(pinned.kind, pinned.name, pinned)
        source: Source = (
            LiveSource(subject, following.max_staleness, False, timeout)
            if pinned.resolved.spec.mutable
            else StaticSource(subject, follows_name=False).opened(False, timeout)
        )
        return _MIRRORS[pinned.kind](source)

    def _subject(self, kind: Kind, name: str | None, pinned: Target | None = None) -> Subject:
        it = self.following
        return Subject(it.session, kind, it.container, name, it.cache_dir, pinned)

    @property
    def _cache(self) -> Cache:
        it = self.following
        return cache_for(it.session, it.cache_dir, it.container, "release", *it.names)

    def _save(self) -> None:
        """Removes the copies that callers have let go of, and records a static release."""
        static = [it.source for it in self._members if isinstance(it.source, StaticSource)]
        for source in static:
            source.clean_up()
        if len(static) < len(self._members):
            self._forget()
            return
        versions = [base64.b64encode(it.description.SerializeToString()).decode() for it in static]
        record = {"versions": versions, "as_of": upkeep.to_wall_clock(self.as_of)}
        # A cache that may only be read is still of use.
        with contextlib.suppress(OSError), self._cache.at_home() as home:
            write_record(home / _RECORD, record)

    def _forget(self) -> None:
        if self.following.mirror:
            with contextlib.suppress(OSError):
                (self._cache.home / _RECORD).unlink()

    def _saved(self) -> dict[str, Any] | None:
        """The record of the last release that this host had, if it is recent enough."""
        with contextlib.suppress(OSError):
            if self.following.mirror and (record := read_record(self._cache.home / _RECORD)):
                lag = time.monotonic() - upkeep.from_wall_clock(record["as_of"])
                return record if lag <= self.following.max_staleness else None
        return None

    def _reopen(self, record: dict[str, Any] | None) -> bool:
        """Opens the recorded release without a call, and returns whether all of it was there."""
        if not record:
            return False
        members = []
        for name, text in zip(self.following.names, record["versions"], strict=True):
            version = Description.FromString(base64.b64decode(text))
            kind = Resolved.of(version, None).spec.kind
            source = StaticSource(self._subject(kind, name), follows_name=False)
            if not source.reopened(version):
                return False
            members.append(_Member(version.uid, _MIRRORS[kind](source)))
        self._show(members)
        self.as_of = upkeep.from_wall_clock(record["as_of"])
        return True
