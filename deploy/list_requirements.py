"""Prints the package's requirements, which pip cannot install without the package's source.

Usage: list_requirements.py pyproject.toml EXTRA,EXTRA
"""

import sys
import tomllib
from pathlib import Path

if __name__ == "__main__":
    project = tomllib.loads(Path(sys.argv[1]).read_text("utf-8"))["project"]
    print(*project["dependencies"], sep="\n")
    for extra in filter(None, sys.argv[2].split(",")):
        print(*project["optional-dependencies"][extra], sep="\n")
