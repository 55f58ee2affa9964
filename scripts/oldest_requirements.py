"""Prints the oldest version that pyproject.toml allows of each dependency, for pip."""

import re
import sys
import tomllib
from pathlib import Path

PYPROJECT = Path(__file__).resolve().parent.parent / "pyproject.toml"


def main() -> None:
    for dependency in tomllib.loads(PYPROJECT.read_text())["project"]["dependencies"]:
        if not (match := re.match(r"([\w.-]+)>=([\d.]+)", dependency)):
            sys.exit(f"{dependency} needs a lower bound")
        print(f"{match[1]}=={match[2]}")


if __name__ == "__main__":
    main()
