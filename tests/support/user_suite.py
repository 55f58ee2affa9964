"""Runs pytest on a user's tests, with the plugin and little else."""

import os
import subprocess
import sys

PLUGIN = "tensortable_testing.plugin"


def run_pytest(folder, *arguments, timeout=100, **variables):
    """The finished process, with all that it printed in `stdout`."""
    inherited = {name: it for name, it in os.environ.items() if not name.startswith("PYTEST_")}
    return subprocess.run(
        [sys.executable, "-m", "pytest", "-p", PLUGIN, "-p", "no:cacheprovider", "-ra", *arguments],
        cwd=folder,
        env=inherited | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"} | variables,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=timeout,
        check=False,
    )
