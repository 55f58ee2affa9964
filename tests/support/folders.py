"""Looking into a folder that a server is changing."""

import os
from pathlib import Path


def paths_under(folder):
    """Unlike Path.glob in Python 3.11, this bears a folder that is removed meanwhile."""
    walk = os.walk(folder)
    return sorted(Path(top, name) for top, folders, files in walk for name in folders + files)
