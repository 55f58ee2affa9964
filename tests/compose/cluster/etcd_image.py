"""An image of etcd, without pulling one."""

import contextlib
import os
import re
import shutil
import tarfile
import tempfile
import uuid

from tests.compose.harness.commands import CommandError, attempt, docker


@contextlib.contextmanager
def etcd_image():
    """Yields ETCD_IMAGE, or else the tag of a stand-in that holds this machine's own etcd."""
    if given := os.environ.get("ETCD_IMAGE"):
        yield given
        return
    if not (program := shutil.which("etcd")):
        raise CommandError(
            "These tests need ETCD_IMAGE, or etcd on the PATH: Debian's etcd-server, or "
            "conda-forge's etcd"
        )
    # Debian's build needs the C library, and conda-forge's nothing.
    libraries = re.findall(r"\s(/\S+) \(0x", attempt("ldd", program).stdout)
    tag = f"tensortable-test-{uuid.uuid4().hex[:12]}-etcd"
    try:
        with tempfile.NamedTemporaryFile(suffix=".tar") as file:
            with tarfile.open(file.name, "w", dereference=True) as archive:
                archive.add(program, "usr/local/bin/etcd")
                for library in libraries:
                    archive.add(library)
            docker("import", "--change", "ENV PATH=/usr/local/bin", file.name, tag)
        yield tag
    finally:
        attempt("docker", "image", "rm", tag)
