"""A progress bar on standard error, if that is a terminal. It leaves no trace."""

import contextlib
from collections.abc import Iterable, Iterator

from rich.console import Console, RenderableType
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

from tensortable import files
from tensortable_cli.output import shown


class _Bar(Progress):
    """A bar that reads the figures when it draws, so the work never waits for it."""

    measure: files.Progress | None = None

    def get_renderables(self) -> Iterable[RenderableType]:
        if self.measure:
            done, total = self.measure.done, self.measure.total
            for task in self.task_ids:
                self.update(task, completed=min(done, total or done), total=total)
        return super().get_renderables()


@contextlib.contextmanager
def progress_bar(verb: str, name: str) -> Iterator[files.Progress]:
    """Draws whatever is counted in the Progress that it gives."""
    console, measure = Console(stderr=True), files.Progress()
    if not console.is_interactive:
        yield measure
        return
    title = TextColumn("{task.description}", markup=False)
    columns = title, BarColumn(), TaskProgressColumn(), TimeRemainingColumn()
    bar = _Bar(*columns, console=console, transient=True, redirect_stdout=False)
    bar.measure = measure
    bar.add_task(f"{verb} {shown(name)}", total=None)
    with bar:
        yield measure
