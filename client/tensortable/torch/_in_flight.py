"""Steps that are still on their way. Later uses of their resources come after them."""

from __future__ import annotations

import atexit
import logging
import os
import threading
from collections.abc import Hashable, Iterable, Sequence
from concurrent.futures import Future, wait
from typing import Any

from tensortable import Batch, Handle
from tensortable.torch._resources import clues_of

Answers = Future[list[Any]]
# Each step whose outcome nobody has been told yet, with what tells its resources.
_steps: dict[Answers, set[Hashable]] = {}


def add(step: Answers, handles: Iterable[Handle]) -> None:
    _steps[step] = {clue for handle in handles for clue in clues_of(handle)}


def steps_on(resources: Iterable[object]) -> list[Answers]:
    if not _steps:
        return []
    clues = {clue for each in resources if isinstance(each, Handle) for clue in clues_of(each)}
    return [step for step, theirs in _steps.copy().items() if not clues.isdisjoint(theirs)]


def finish(steps: Iterable[Answers], *, is_earlier: bool = True) -> None:
    """Waits for the steps. Each one's error is raised once, to whoever asks first."""
    for step in steps:
        error = step.exception()
        if _steps.pop(step, None) is not None and error:
            if is_earlier:
                error.add_note("This is the error of an earlier step, which did not block.")
            raise error


def submit_after(steps: Sequence[Answers], batch: Batch) -> Answers:
    """Runs the batch in the background once the steps are over, however they end."""
    running = [step for step in steps if not step.done()]
    if not running:
        return batch.submit()
    answers: Answers = Future()
    caller = threading.get_ident()

    def run(_: Answers) -> None:
        if threading.get_ident() == caller:
            # The step ended just now, and the caller must not be held up.
            threading.Thread(target=run, args=(_,), daemon=True).start()
            return
        try:
            wait(running[1:])
            answers.set_result(batch.run())
        except BaseException as error:
            answers.set_exception(error.with_traceback(None))

    # The step's own thread goes on to the read, which saves a hand-over.
    running[0].add_done_callback(run)
    return answers


@atexit.register
def _finish_all() -> None:
    for step in _steps.copy():
        try:
            finish([step])
        except Exception:
            logging.getLogger("tensortable").exception("The last step of remote rows failed.")


# A child of multiprocessing runs these hooks at its exit, and not those of atexit.
threading._register_atexit(_finish_all)  # type: ignore[attr-defined]
if hasattr(os, "register_at_fork"):
    # The threads that would end these steps are the parent's.
    os.register_at_fork(after_in_child=_steps.clear)
