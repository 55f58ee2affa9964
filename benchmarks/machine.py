"""The hardware and versions behind a result."""

import contextlib
import os
import platform
import re
import subprocess
from importlib import metadata
from pathlib import Path

from benchmarks.processes import ALLOCATOR
from benchmarks.roster import valkey_program

_PACKAGES = (
    "tensortable",
    "grpcio",
    "numpy",
    "tensorflow-cpu",
    "pyarrow",
    "redis",
    "hiredis",
    "feast",
)


def describe() -> dict[str, str]:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    versions = [f"Python {platform.python_version()}"]
    for package in _PACKAGES:
        with contextlib.suppress(metadata.PackageNotFoundError):
            versions.append(f"{package} {metadata.version(package)}")
    if program := valkey_program():
        banner = subprocess.check_output([program, "--version"], text=True)
        versions.append(banner.partition(" sha=")[0].replace("v=", "").strip())
    return {
        "Processor": f"{model[1] if model else platform.machine()}, "
        f"{len(os.sched_getaffinity(0))} cores",
        "Memory": f"{memory / 2**30:.0f} GiB",
        "System": f"{platform.system()} {platform.release()}, {' '.join(platform.libc_ver())}",
        "Versions": ", ".join(versions),
        "Allocator": " ".join(f"{name}={value}" for name, value in ALLOCATOR.items()),
    }
