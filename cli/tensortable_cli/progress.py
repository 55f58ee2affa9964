"""The client's progress bar, at once if someone is watching, and otherwise never."""

from contextlib import AbstractContextManager

from tensortable import files


def progress_bar(verb: str, name: str) -> AbstractContextManager[files.Progress]:
    """Draws whatever is counted in the Progress that it gives."""
    return files.showing(files.is_watched(), verb, name)
