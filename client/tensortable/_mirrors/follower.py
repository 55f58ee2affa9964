"""Keeps one process's live copy current. One thread applies the feed, and another saves it."""

from __future__ import annotations

import atexit
import contextlib
import copy
import os
import threading
import time
import weakref
from collections.abc import Iterator

from tensortable._errors import about
from tensortable._mirrors import upkeep
from tensortable._mirrors.copies import LiveCopy
from tensortable._mirrors.saves import Saves
from tensortable._mirrors.subjects import Subject
from tensortable._mirrors.upkeep import Task, check_cancelled
from tensortable._operations.changes import FeedReader, Update, has_reached, present_cursor
from tensortable._operations.target import Resolved, Target
from tensortable._progress import Progress
from tensortable_core.errors import DeadlineExceededError, Reason, TensorTableError

_SAVE_SECONDS = 1.0
# How long the end of the process waits for the last saves.
_EXIT_SECONDS = 2.0
_STALE_INHERITANCE_SECONDS = 10.0


class Follower:
    """Its threads hold it and not its mirror, so a mirror that is dropped can stop them."""

    def __init__(self, subject: Subject, saves: Saves, max_staleness: float) -> None:
        self._subject, self._saves, self._max_staleness = subject, saves, max_staleness
        self._timeout = upkeep.background_timeout(subject.session)
        self.copy: LiveCopy
        # False in a forked child, which has none of the threads until it calls start().
        self.is_here = False
        # Where a download counts its rows.
        self.counted = Progress()
        self._is_deleted = False

    def _begin_here(self) -> None:
        inherited: Task | None = getattr(self, "following", None)
        self.following = Task(f"{self._subject.label} cannot follow its changes", inherited)
        self.saving = Task(f"{self._subject.label} cannot save its copy")
        self._reader: FeedReader | None = None
        self._is_polling = False
        # A copy on a newer base, which has nearly caught up.
        self._successor: LiveCopy | None = None
        # The saved base that the server could not go on from, and the one last cleaned up for.
        self._refused = self._cleaned_for = ""
        self._advanced = threading.Condition()

    def start(self, timeout: float | None) -> None:
        """Catches up, or if the server is away, takes the last good copy. Then it follows."""
        subject, started = self._subject, time.monotonic()
        is_forked = hasattr(self, "copy")
        self._begin_here()
        with about(subject.label):
            known = self._known_copy()
            try:
                if known and (is_forked or known.lag <= self._max_staleness):
                    upkeep.probe(subject.session, known.resolved.ref, timeout)
                self.copy = self._current(known, subject.session.seconds(timeout))
                if self.copy.lag > self._max_staleness / 2:
                    # Its lag counts from before a wait for the server, so reads would be refused.
                    self.copy = self._current(self.copy, subject.session.seconds(timeout))
                self.following.error = None
            except TensorTableError as error:
                self._forget_if_deleted(error)
                if not (known and upkeep.is_outage(error)):
                    raise
                known.contents.spec.check_kind(subject.kind)
                if not is_forked:
                    upkeep.check_usable("its last copy", error, known.lag, self._max_staleness)
                self.copy = known
                self.following.fail(error, started)
        _followers.add(self)
        self.following.start(self._follow, self._finish_following)
        self.saving.start(self._save, self._finish_saving, _SAVE_SECONDS)
        self.is_here = True

    def _known_copy(self) -> LiveCopy | None:
        """The copy that a fork has left here, unless the saved one is well ahead of it."""
        inherited: LiveCopy | None = getattr(self, "copy", None)
        if inherited is None or inherited.is_torn:
            return self._saves.open()
        saved = self._saves.open() if inherited.lag > _STALE_INHERITANCE_SECONDS else None
        return saved if saved and saved.lag < inherited.lag else inherited

    def stop_later(self) -> None:
        self.following.stop_later()
        self.saving.stop_later()

    def stop(self, seconds: float) -> None:
        """Ends the threads, and waits this long for the last save."""
        if self.is_here:
            self.saving.stop()
            self.following.stop()
            self.saving.join(seconds)
            self.following.join(upkeep.POLL_SECONDS)

    def sync(self, timeout: float | None) -> None:
        """Waits until the copy has every write that was acknowledged before this call.

        It also waits while the lag is over the limit, as the next read would be refused.
        """
        started, context = time.monotonic(), self._subject.session.begin(timeout)
        present = self._target_of(self.copy).attempt(context, present_cursor)
        task = self.following
        task.wake()
        with self._advanced:
            while True:
                (cursor, as_of), error = self.copy.position, task.error
                has_all = as_of >= started or has_reached(cursor, present)
                if has_all and not error and self.copy.lag <= self._max_staleness:
                    return
                if error and task.failed_at >= started and not upkeep.is_outage(error):
                    raise copy.copy(error)
                if context.deadline.has_passed or task.is_stopped:
                    message = f"it had not caught up after {time.monotonic() - started:.1f} s"
                    cause = f": {error}" if error else ""
                    raise DeadlineExceededError(message + cause, Reason.TIMED_OUT)
                self._advanced.wait(upkeep.POLL_SECONDS)

    def _follow(self) -> float:
        try:
            if successor := self._successor:
                self._hand_over(successor)
            elif self.copy.is_torn or not self._poll():
                self._show(self._current(None, self._timeout))
        except BaseException as error:
            # The reader may be past an update that was not applied.
            self._close_reader()
            self._forget_if_deleted(error)
            raise
        self.following.error, self._is_deleted = None, False
        with self._advanced:
            self._advanced.notify_all()
        return 0

    def _poll(self) -> bool:
        """Applies the next update. Returns False if that is a reset."""
        self._reader = reader = self._reader or self._reader_for(self.copy, self._timeout)
        # In a cluster, a call that is cancelled would count against its node.
        self._is_polling = not self.copy.resolved.shards
        try:
            update = _next(reader, wait=True)
        finally:
            self._is_polling = False
        if not update.reset:
            self.copy.apply(update, has_readers=True)
        return not update.reset

    def _hand_over(self, successor: LiveCopy) -> None:
        """The old copy gets no more updates, so once the new one has caught up, it is no older."""
        try:
            if self._catch_up(successor, self._timeout):
                self._show(successor)
        finally:
            self._successor = None

    def _show(self, live: LiveCopy) -> None:
        self._close_reader()
        self.copy = live

    def _close_reader(self) -> None:
        if self._reader:
            self._reader.close()
        self._reader = None

    def _current(self, known: LiveCopy | None, timeout: float) -> LiveCopy:
        """A copy that has caught up: the known one, the saved one, or one that is downloaded."""
        if known and self._catch_up(known, timeout):
            return known
        # If the turn does not come, its holder is stuck, and this process goes on alone.
        with self._saves.turn(timeout):
            if (saved := self._saves.open()) and self._catch_up(saved, timeout):
                return saved
            del saved
            downloaded = self._download(timeout)
        # Even if this fails, it has all that was acknowledged before the download.
        self._catch_up(downloaded, timeout)
        return downloaded

    def _download(self, timeout: float) -> LiveCopy:
        subject = self._subject

        def updates() -> Iterator[Update]:
            check_cancelled()
            subject.check_mirrorable(description := subject.describe(timeout))
            target = subject.pinned or Target(Resolved.of(description, None))
            with contextlib.closing(FeedReader(subject.session, target, timeout=timeout)) as reader:
                done = 0
                while True:
                    part = (update := _next(reader, wait=False)).contents
                    done = (0 if update.reset else done) + (len(part.keys) if part else 0)
                    self.counted.done, self.counted.total = done, max(done, description.size)
                    yield update

        return self._saves.download(updates, lambda: subject.describe(timeout))

    def _catch_up(self, hidden: LiveCopy, timeout: float) -> bool:
        """Brings a copy that nobody reads up to the present. Returns False at a reset."""
        if hidden.contents.spec.kind is not self._subject.kind:
            return False
        started = time.monotonic()
        with contextlib.closing(self._reader_for(hidden, timeout)) as reader:
            while not reader.has_caught_up:
                if (update := _next(reader, wait=False)).reset:
                    return False
                hidden.apply(update, has_readers=False)
        hidden.position = hidden.position._replace(as_of=max(hidden.position.as_of, started))
        return True

    def _reader_for(self, live: LiveCopy, timeout: float) -> FeedReader:
        target, cursor = self._target_of(live), live.position.cursor
        return FeedReader(self._subject.session, target, cursor, timeout=timeout)

    def _target_of(self, live: LiveCopy) -> Target:
        return self._subject.pinned or Target(live.resolved)

    def _forget_if_deleted(self, error: BaseException) -> None:
        """Or a process that starts during an outage would bring the deleted rows back."""
        if getattr(error, "reason", None) == Reason.RESOURCE_NOT_FOUND:
            self._is_deleted = True
            self._saves.forget()

    def _keep_recent(self, live: LiveCopy, *, is_last: bool = False) -> None:
        self._saves.keep_recent(live, is_last=is_last)
        if self._is_deleted:
            # A save that was under way has written the record again.
            self._saves.forget()

    def _save(self) -> float:
        live, record = self.copy, self._saves.record()
        if self.following.is_stopped:
            self.saving.stop_later()
        if self._successor or self._is_deleted:
            return _SAVE_SECONDS
        base = live.folder.path.name
        if not record or record.base in (base, self._refused):
            self._keep_recent(live)
            record = self._saves.record()
        if record and record.base not in (base, self._refused) and not self.following.error:
            self._prepare_successor(record.base)
        elif self._cleaned_for != (latest := f"{base} {record and record.saved_at}"):
            self._saves.clean_up()
            self._cleaned_for = latest
        return _SAVE_SECONDS

    def _prepare_successor(self, base: str) -> None:
        if (saved := self._saves.open()) and self._catch_up(saved, self._timeout):
            self._successor = saved
        else:
            self._refused = base

    def _finish_following(self) -> None:
        self._close_reader()
        self.saving.stop_later()

    def _finish_saving(self) -> None:
        self.following.stop()
        record = self._saves.record()
        if record and record.base in (self.copy.folder.path.name, self._refused):
            self._keep_recent(self.copy, is_last=True)


def _next(reader: FeedReader, *, wait: bool) -> Update:
    while True:
        check_cancelled()
        if update := reader.read(wait=wait):
            return update


def _before_fork() -> None:
    """Ends the calls that wait for changes, as a fork waits for every call."""
    for follower in list(_followers):
        if follower._is_polling:
            follower.following.interrupt()


def _after_fork_in_child() -> None:
    for follower in list(_followers):
        follower.is_here, follower._successor = False, None
    _followers.clear()


@atexit.register
def _save_at_exit() -> None:
    ends_at = time.monotonic() + _EXIT_SECONDS
    for follower in list(_followers):
        follower.stop(max(ends_at - time.monotonic(), 0))


_followers: weakref.WeakSet[Follower] = weakref.WeakSet()
os.register_at_fork(before=_before_fork, after_in_child=_after_fork_in_child)
