"""Generates the protobuf classes from protos/, or with --check, reports drift.

Run it through `make protos`, which supplies grpcio-tools 1.62.3: code from later versions refuses
to import on the older protobuf runtimes that users' training environments hold.
"""

import re
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PROTOS = ROOT / "protos"
GENERATED = ROOT / "core" / "tensortable_core" / "proto"
PACKAGE_DOCSTRING = '"""Generated from protos/ by `make protos`. Do not edit."""\n'


def generate() -> dict[str, str]:
    """The text of each generated file, by file name."""
    sources = sorted(str(path) for path in PROTOS.rglob("*.proto"))
    with tempfile.TemporaryDirectory() as out:
        protoc = [sys.executable, "-m", "grpc_tools.protoc", f"-I{PROTOS}"]
        subprocess.run([*protoc, f"--python_out={out}", f"--pyi_out={out}", *sources], check=True)
        files = {path.name: relocate(path.read_text()) for path in Path(out).rglob("*_pb2.py*")}
    return {"__init__.py": PACKAGE_DOCSTRING, **files}


def relocate(code: str) -> str:
    # protoc assumes that the Python package is the proto package, which is the client's name.
    code = code.replace("from tensortable.v1 import", "from tensortable_core.proto import")
    return re.sub(r"'tensortable\.v1\.(\w+_pb2)'", r"'tensortable_core.proto.\1'", code)


def main() -> None:
    wanted = generate()
    present = {path.name: path.read_text() for path in GENERATED.glob("*.py*")}
    stale = sorted(name for name in wanted | present if wanted.get(name) != present.get(name))
    if "--check" in sys.argv:
        if stale:
            sys.exit(f"Out of date with protos/: {', '.join(stale)}. Run `make protos`.")
        print("The generated code matches protos/.")
        return
    GENERATED.mkdir(exist_ok=True)
    for name in stale:
        if name in wanted:
            (GENERATED / name).write_text(wanted[name])
        else:
            (GENERATED / name).unlink()


if __name__ == "__main__":
    main()
