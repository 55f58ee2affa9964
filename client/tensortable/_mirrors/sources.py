"""Where a mirror gets the copy for each read: one version, or a follower's latest."""

from __future__ import annotations

import copy
import math
import time
import weakref
from abc import ABC, abstractmethod
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tensortable._arguments import checked_flag
from tensortable._errors import about
from tensortable._mirrors import upkeep
from tensortable._mirrors.copies import Copy
from tensortable._mirrors.files import Version, download
from tensortable._mirrors.subjects import Subject
from tensortable._progress import Progress, ProgressOption, showing
from tensortable_core.errors import FailedPreconditionError, NotFoundError, Reason, TensorTableError
from tensortable_core.parameters import bad_argument
from tensortable_core.proto.resource_pb2 import Description
from tensortable_core.wire.specs import spec_from_message

if TYPE_CHECKING:
    from tensortable._mirrors.cache import Cache
    from tensortable._mirrors.follower import Follower


class Source(ABC):
    """It survives fork, and pickles without its copy."""

    def __init__(self, subject: Subject) -> None:
        self.subject = subject
        self.is_closed = False
        self._turns = upkeep.Turns()

    @property
    @abstractmethod
    def description(self) -> Description:
        """The resource as it was last seen. This makes no call."""

    @property
    @abstractmethod
    def is_open_here(self) -> bool:
        """Whether copy() has no need to wait."""

    @property
    @abstractmethod
    def lag(self) -> float: ...

    @property
    def error(self) -> TensorTableError | None:
        return None

    @abstractmethod
    def copy(self, timeout: float | None) -> Copy:
        """The copy to read now."""

    @property
    def knows_size(self) -> bool:
        """Whether size() has no need to wait."""
        return True

    def size(self, timeout: float | None) -> int:
        return self.description.size

    @abstractmethod
    def sync(self, progress: ProgressOption, timeout: float | None) -> bool:
        """Catches up with the server, and returns whether it has moved to another resource."""

    @abstractmethod
    def close(self) -> None: ...

    def _check_open(self) -> None:
        if self.is_closed:
            raise NotFoundError(f"{self.subject.label} was closed", Reason.CLOSED)


def open_source(
    subject: Subject,
    live: object,
    max_staleness: object,
    progress: ProgressOption,
    timeout: float | None,
) -> Source:
    if checked_flag(live, "live"):
        return LiveSource(subject, upkeep.checked_staleness(max_staleness), progress, timeout)
    if max_staleness is not None:
        raise bad_argument("max_staleness", "None without live=True", max_staleness)
    return StaticSource(subject).opened(progress, timeout)


class StaticSource(Source):
    """One version of a static resource. Only sync() moves it, and only with `follows_name`."""

    def __init__(self, subject: Subject, *, follows_name: bool = True) -> None:
        super().__init__(subject)
        self._follows_name = follows_name and subject.name is not None
        # The version, and its copy. The copy is None in a process that has yet to open it.
        self._state: tuple[Description, Copy | None]
        # By the wall clock, as it is pickled.
        self._checked_at = time.time()

    def opened(self, progress: ProgressOption, timeout: float | None) -> StaticSource:
        self._move(progress, timeout)
        # The copy needs no pin, and sync() goes by the name.
        self.subject = replace(self.subject, pinned=None)
        return self

    def reopened(self, version: Description) -> StaticSource | None:
        """Opens this version's copy without a call, if it is in the cache."""

        def refuse(folder: Path) -> None:
            raise NotFoundError("it has no copy", Reason.RESOURCE_NOT_FOUND)

        try:
            files = self._cache(version).open(Version.of(version), refuse, 0, reread=True)
        except TensorTableError:
            return None
        self._state = version, Copy(*files, version)
        return self

    def __getstate__(self) -> dict[str, Any]:
        version, opened = self._state
        if opened:
            opened.folder.lend()
        return {**self.__dict__, "_state": (version, None)}

    @property
    def description(self) -> Description:
        return self._state[0]

    @property
    def is_open_here(self) -> bool:
        return self._state[1] is not None

    @property
    def lag(self) -> float:
        return max(time.time() - self._checked_at, 0) if self._follows_name else 0

    def copy(self, timeout: float | None) -> Copy:
        """An unpickled source opens it at the first read."""
        version, opened = state = self._state
        if opened is None:
            self._check_open()
            with about(self.subject.label):
                opened = self._open(version, Progress(), timeout, reread=False)
            if self._state is state:
                self._state = version, opened
        return opened

    def sync(self, progress: ProgressOption, timeout: float | None) -> bool:
        self._check_open()
        if not self._follows_name:
            return False
        deadline = self.subject.session.begin(timeout).deadline
        # One at a time, or a slow one could move it back after a later one.
        with self._turns.take(deadline, f"refresh of {self.subject.label}"):
            before = self._state[0].uid
            self._move(progress, timeout, unless=before)
            if self.is_closed:
                self.close()
            return self._state[0].uid != before

    def close(self) -> None:
        self.is_closed, self._state = True, (self._state[0], None)

    def clean_up(self) -> None:
        version = self._state[0]
        self._cache(version).clean_up(lambda: version.uid)

    def _move(self, progress: ProgressOption, timeout: float | None, unless: str = "") -> None:
        """Opens the subject's present version, unless its uid is `unless`."""
        missed, started = "", time.time()
        while (version := self.subject.describe(timeout)).uid != unless:
            try:
                self._check_mirrorable(version)
                with showing(progress, "Mirroring", self.subject.name) as counted:
                    self._state = version, self._open(version, counted, timeout, reread=True)
            except TensorTableError as error:
                # A publish may have freed this version between the two calls.
                if error.reason != Reason.RESOURCE_NOT_FOUND or version.uid == missed:
                    raise error.about(self.subject.label) from None
                missed = version.uid
            else:
                self.clean_up()
                break
        self._checked_at = started

    def _check_mirrorable(self, version: Description) -> None:
        self.subject.check_mirrorable(version)
        if spec_from_message(version.spec).mutable:
            raise FailedPreconditionError(
                "it is mutable, so its mirror needs live=True", Reason.MUTABLE
            )

    def _cache(self, version: Description) -> Cache:
        # A private resource has no successor, so its uid stands for its name.
        return self.subject.cache(self.subject.name or version.uid)

    def _open(
        self, description: Description, counted: Progress, timeout: float | None, *, reread: bool
    ) -> Copy:
        session, version = self.subject.session, Version.of(description)

        def fetch(folder: Path) -> None:
            call = download(description.container, version, folder, counted)
            session.begin(timeout).call(call).commit()

        cache, seconds = self._cache(description), session.seconds(timeout)
        return Copy(*cache.open(version, fetch, seconds, reread=reread), description)


class LiveSource(Source):
    """Follows a feed. A forked or unpickled one starts its own follower at its first read."""

    def __init__(
        self,
        subject: Subject,
        max_staleness: float,
        progress: ProgressOption,
        timeout: float | None,
    ) -> None:
        super().__init__(subject)
        self._max_staleness = max_staleness
        self._follower: Follower | None = None
        self._stop_when_dropped: weakref.finalize[[], LiveSource] | None = None
        self._description = Description()
        with showing(progress, "Mirroring", subject.name) as counted:
            self._follow(timeout, counted)

    def __getstate__(self) -> dict[str, Any]:
        forgotten = {"_follower": None, "_stop_when_dropped": None}
        return {**self.__dict__, **forgotten, "_description": self.description}

    @property
    def description(self) -> Description:
        return follower.copy.description if (follower := self._follower) else self._description

    @property
    def is_open_here(self) -> bool:
        return bool((follower := self._follower) and follower.is_here)

    @property
    def lag(self) -> float:
        return follower.copy.lag if (follower := self._follower) else math.inf

    @property
    def error(self) -> TensorTableError | None:
        follower = self._follower
        return copy.copy(follower.following.error or follower.saving.error) if follower else None

    def copy(self, timeout: float | None) -> Copy:
        follower = self._follower
        if follower is None or not follower.is_here:
            follower = self._follow(timeout, Progress())
        live, error = follower.copy, follower.following.error
        lag = time.monotonic() - live.position.as_of
        if error or lag > self._max_staleness:
            upkeep.check_usable(self.subject.label, error, lag, self._max_staleness)
        return live

    @property
    def knows_size(self) -> bool:
        return self.is_open_here

    def size(self, timeout: float | None) -> int:
        return self.copy(timeout).size()

    def sync(self, progress: ProgressOption, timeout: float | None) -> bool:
        before = self.description.uid
        with showing(progress, "Mirroring", self.subject.name) as counted:
            follower = self._follow(timeout, counted)
            with about(self.subject.label):
                follower.sync(timeout)
        return self.description.uid != before

    def close(self) -> None:
        follower, self._description, self.is_closed = self._follower, self.description, True
        self._follower, self.subject = None, replace(self.subject, pinned=None)
        if self._stop_when_dropped:
            self._stop_when_dropped.detach()
        if follower:
            follower.stop(self.subject.session.settings.timeout)

    def _follow(self, timeout: float | None, counted: Progress) -> Follower:
        """This process's follower, which it starts if there is none."""
        self._check_open()
        with self._turns.take(self.subject.session.begin(timeout).deadline, "thread's first read"):
            follower = self._follower or self._new_follower()
            follower.counted = counted
            if not follower.is_here:
                follower.start(timeout)
            if not self._follower:
                self._stop_when_dropped = weakref.finalize(self, follower.stop_later)
                self._stop_when_dropped.atexit = False
                self._follower = follower
        if self.is_closed:
            self.close()
        return follower

    def _new_follower(self) -> Follower:
        # Here, so that the rest of the client imports where there is no fcntl.
        from tensortable._mirrors.follower import Follower
        from tensortable._mirrors.saves import Saves

        subject, pinned = self.subject, self.subject.pinned
        uid = pinned.resolved.uid if pinned else ""
        cache = subject.cache("pinned" if pinned else "live", subject.name or uid)
        saves = Saves(cache.for_version(uid), self._max_staleness)
        return Follower(subject, saves, self._max_staleness)
