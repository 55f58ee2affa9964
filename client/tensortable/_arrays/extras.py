"""The check that pyarrow is installed, before a module that needs it is imported."""

from importlib import import_module


def needs_extra(purpose: str, library: str) -> ImportError:
    return ImportError(f"{purpose} needs {library}: pip install 'tensortable[files]'")


def require_pyarrow(purpose: str) -> None:
    try:
        import_module("pyarrow")
    except ImportError as error:
        raise needs_extra(purpose, "pyarrow") from error
