"""What a running server's data directory shows from outside."""

import contextlib
import json
import time
from pathlib import Path


def sizes(data_dir: Path, suffix: str = "") -> dict[Path, int]:
    found = {}
    for path in data_dir.glob(f"resources/*/*{suffix}"):
        with contextlib.suppress(FileNotFoundError):
            found[path] = path.stat().st_size
    return found


def nbytes(data_dir: Path, suffix: str = "") -> int:
    return sum(sizes(data_dir, suffix).values())


def is_taking_snapshot(data_dir: Path) -> bool:
    """A snapshot begins by starting a second journal, and ends by dropping the first."""
    # The files would not tell, as a replica keeps old journals for its followers.
    for path in data_dir.glob("resources/*/manifest"):
        with contextlib.suppress(FileNotFoundError):
            if len(json.loads(path.read_bytes().partition(b"\n")[2])["journals"]) > 1:
                return True
    return False


def wait_for_snapshots(data_dir: Path) -> None:
    deadline = time.monotonic() + 600
    # Two quiet looks in a row, as one that is due takes a moment to show.
    quiet = 0
    while quiet < 2:
        time.sleep(0.02)
        quiet = 0 if is_taking_snapshot(data_dir) else quiet + 1
        if time.monotonic() > deadline:
            raise TimeoutError("a snapshot does not end")
