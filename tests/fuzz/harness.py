"""Fuzzes one target with atheris: python -m tests.fuzz.harness TARGET DIRECTORY [-runs=N ...]"""

import sys
from importlib.util import find_spec
from pathlib import Path

import atheris

_PACKAGES = ["tensortable_core", "tensortable_server"]


def _not_reached():
    """The server's modules outside storage, as instrumenting is most of a short run's time."""
    root = Path(find_spec("tensortable_server").origin).parent
    paths = [path for path in root.rglob("*.py") if path.parent.name != "storage"]
    return [".".join(path.relative_to(root.parent).with_suffix("").parts) for path in paths]


def main(name, directory, *flags):
    with atheris.instrument_imports(include=_PACKAGES, exclude=_not_reached()):
        from tests.fuzz.targets import TARGETS

    corpus, scratch = Path(directory, "corpus"), Path(directory, "scratch")
    for folder in (corpus, scratch):
        folder.mkdir(parents=True, exist_ok=True)
    target = TARGETS[name](scratch)
    for number, seed in enumerate(target.seeds()):
        (corpus / f"seed-{number}").write_bytes(seed)

    def run(data):
        target.run(data)

    atheris.Setup([sys.argv[0], f"-artifact_prefix={directory}/", *flags, str(corpus)], run)
    atheris.Fuzz()


if __name__ == "__main__":
    main(*sys.argv[1:])
