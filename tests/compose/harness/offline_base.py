"""A stand-in for the public base image, for machines that can pull none.

It holds this machine's distribution's Python, and a wheelhouse that its pip uses in place of an
index, so the Dockerfile builds unchanged with no network. apt and pip fetch from wherever this
machine has them configured to. Nothing is installed here, and root is not needed.

To keep one between runs: python -m tests.compose.harness.offline_base TAG
"""

import re
import shutil
import subprocess
import sys
import tempfile
import tomllib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests.compose.harness.commands import ROOT, CommandError, attempt, docker, run

# What the Dockerfile and the wheels expect of a slim Python image.
_PACKAGES = [
    "base-files",
    "base-passwd",
    "coreutils",
    "dash",
    "libstdc++6",
    "passwd",
    "python3-pip",
]
_APT_CONFIGURATION = """
Dir::State::lists "{folder}/lists";
Dir::State::status "/dev/null";
Dir::Cache "{folder}";
Debug::NoLocking "true";
Acquire::Languages "none";
Acquire::Retries "3";
#clear APT::Update;
"""
_PIP_CONFIGURATION = "[global]\nno-index = true\nfind-links = /wheelhouse\n"
_DOWNLOAD_SECONDS = 600


def dockerfile_default(argument):
    return re.search(rf"^ARG {argument}=(.*)", (ROOT / "Dockerfile").read_text(), re.MULTILINE)[1]


def build_offline_base(tag, label=None):
    if missing := [tool for tool in ("apt-get", "dpkg-deb", "tar") if not shutil.which(tool)]:
        raise CommandError(
            f"No base image can be pulled, and making one needs {' and '.join(missing)}. "
            "Set BASE_IMAGE to a local image that has Python 3.11 or later."
        )
    with tempfile.TemporaryDirectory(prefix="tensortable-base-") as temporary:
        root = Path(temporary, "root")
        root.mkdir(mode=0o755)
        packages = _download_packages(Path(temporary, "apt"))
        with ThreadPoolExecutor(1) as background:
            wheels = background.submit(_download_wheels, root, _python_version(packages))
            _unpack(packages, root)
            wheels.result()
        _import(root, tag, label)


def _download_packages(folder):
    """With an empty list of what is installed, apt fetches every dependency too."""
    for part in ("lists", "archives"):
        (folder / part / "partial").mkdir(parents=True)
    (folder / "apt.conf").write_text(_APT_CONFIGURATION.format(folder=folder))
    apt = ["apt-get", "--quiet", "--yes", "--config-file", folder / "apt.conf"]
    # This fails when any source does, even one that has none of our packages.
    update = attempt(*apt, "update", timeout=_DOWNLOAD_SECONDS)
    download = ["install", "--download-only", "--no-install-recommends", *_PACKAGES]
    try:
        run(*apt, *download, timeout=_DOWNLOAD_SECONDS)
    except CommandError as error:
        error.add_note(f"Before that, apt-get update said:\n{update.stderr}")
        raise
    return sorted(folder.glob("archives/*.deb"))


def _python_version(packages):
    names = " ".join(package.name for package in packages)
    minor = int(re.search(r"\bpython3\.(\d+)-minimal_", names)[1])
    if minor < 11:
        raise CommandError(f"apt offers Python 3.{minor}: set BASE_IMAGE to an image with 3.11")
    return f"3.{minor}"


def _download_wheels(root, python_version):
    project = ROOT / "pyproject.toml"
    lister = ROOT / "deploy" / "list_requirements.py"
    wanted = run(sys.executable, lister, project, dockerfile_default("EXTRAS")).splitlines()
    wanted += tomllib.loads(project.read_text())["build-system"]["requires"]
    wanted += ["--requirement", ROOT / "examples" / "service" / "requirements.txt"]
    run(
        *(sys.executable, "-m", "pip", "download", "--disable-pip-version-check"),
        *("--only-binary", ":all:", "--python-version", python_version),
        *("--constraint", ROOT / "requirements" / "constraints.txt"),
        *("--dest", root / "wheelhouse", *wanted),
        timeout=_DOWNLOAD_SECONDS,
    )


def _unpack(packages, root):
    """Configuring the packages, as debootstrap does, is slow, and only the accounts need it."""
    for package in packages:
        run("dpkg-deb", "--extract", package, root)
    # The classic builder walks every file at each step.
    for unread in ("doc", "info", "locale", "man"):
        shutil.rmtree(root / "usr" / "share" / unread, ignore_errors=True)
    for accounts in ("passwd", "group"):
        shutil.copy(root / f"usr/share/base-passwd/{accounts}.master", root / "etc" / accounts)
    (root / "etc" / "pip.conf").write_text(_PIP_CONFIGURATION)


def _import(root, tag, label):
    changes = ["--change", "ENV PATH=/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"]
    if label:
        changes += ["--change", f"LABEL {label}"]
    pack = ["tar", "--create", "--owner=0", "--group=0", "--directory", root, "."]
    with subprocess.Popen(pack, stdout=subprocess.PIPE) as archive:
        docker("import", *changes, "-", tag, stdin=archive.stdout, timeout=_DOWNLOAD_SECONDS)
    if archive.returncode:
        raise CommandError(f"tar exited with {archive.returncode}")


if __name__ == "__main__":
    build_offline_base(sys.argv[1])
