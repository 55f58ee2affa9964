import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


class Environment:
    """A clean virtual environment, whose commands run outside the checkout."""

    def __init__(self, folder):
        self.folder = folder
        self.bin = folder / "venv" / "bin"
        subprocess.run([sys.executable, "-m", "venv", "--without-pip", self.bin.parent], check=True)

    def install(self, *requirements):
        pip = [sys.executable, "-m", "pip", "--python", self.bin / "python"]
        subprocess.run([*pip, "install", "-q", "--no-compile", *requirements], check=True)

    def run(self, program, *arguments):
        command = [self.bin / program, *arguments]
        return subprocess.check_output(command, cwd=self.folder, text=True).strip()

    @contextmanager
    def serving(self):
        command = [self.bin / "tensortable", "serve", "--in-memory", "--listen", "127.0.0.1:0"]
        with subprocess.Popen(command, cwd=self.folder, stderr=subprocess.PIPE, text=True) as serve:
            try:
                yield next(line for line in serve.stderr if "listening on " in line).split()[-1]
            finally:
                serve.terminate()
        assert serve.returncode == 0


@pytest.fixture
def environment(tmp_path):
    return Environment(tmp_path)


@pytest.fixture(scope="session")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    build = [sys.executable, "-m", "pip", "wheel", "-q", "--no-deps", "-w", folder, ROOT]
    subprocess.run(build, check=True)
    return next(folder.glob("*.whl"))


@pytest.fixture(scope="session")
def installed(tmp_path_factory, wheel):
    """The wheel, with whatever versions a user would get today."""
    environment = Environment(tmp_path_factory.mktemp("installed"))
    environment.install(wheel)
    return environment
