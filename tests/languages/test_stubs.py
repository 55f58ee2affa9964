"""The protos suit other languages' tools."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

import tensortable as tt
from tensortable_server import Server

ROOT = Path(__file__).parents[2]
PROTOS = sorted((ROOT / "protos").rglob("*.proto"))


def program(name):
    return shutil.which(name) or pytest.skip(f"needs {name}")


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, check=False, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def with_imports(*names):
    """These protos, and all that they import."""
    texts = [(ROOT / "protos" / name).read_text() for name in names]
    imported = set(re.findall(r'^import "(.*)";', "".join(texts), re.M))
    return {*names, *(with_imports(*imported) if imported else ())}


def test_every_proto_has_the_options_for_go_and_java():
    assert PROTOS
    for path in PROTOS:
        text = path.read_text()
        package = re.search(r"^package (.*);", text, re.M)[1]
        assert dict(re.findall(r"^option (\w+) = (.*);", text, re.M)) == {
            "go_package": f'"{package.replace(".", "/")};{package.replace(".", "")}"',
            "java_multiple_files": "true",
            "java_outer_classname": f'"{path.stem.title().replace("_", "")}Proto"',
            "java_package": f'"{package}"',
        }, path.name


@pytest.mark.languages
def test_buf_finds_no_fault():
    run(program("buf"), "lint", cwd=ROOT)


@pytest.mark.languages
@pytest.mark.timeout(600)
def test_cpp_stubs_look_up_the_rows_of_words(tmp_path):
    compiler, plugin = program("c++"), Path(program("grpc_cpp_plugin"))
    # Generated code needs the very release of protobuf that generated it.
    protoc, libraries = plugin.with_name("protoc"), plugin.parents[1] / "lib"
    protos = with_imports("tensortable/v1/tables.proto", "tensortable/v1/embeddings.proto")
    outputs = [f"--cpp_out=lite:{tmp_path}", f"--grpc_out={tmp_path}"]
    run(protoc, f"-I{ROOT / 'protos'}", f"--plugin=protoc-gen-grpc={plugin}", *outputs, *protos)
    found = {**os.environ, "PKG_CONFIG_PATH": str(libraries / "pkgconfig")}
    flags = run(program("pkg-config"), "--cflags", "--libs", "grpc++", "protobuf", env=found)

    # The libraries' headers take most of a compilation, so the files are joined into one.
    sources = [*sorted(tmp_path.rglob("*.cc")), Path(__file__).with_name("lookup.cc")]
    joined = "".join(f'#include "{path}"\n' for path in sources)
    # The libraries are release builds, whose headers need NDEBUG.
    options = ["-std=c++17", "-DNDEBUG", "-DGRPC_USE_PROTO_LITE", f"-I{tmp_path}"]
    options.append(f"-Wl,-rpath,{libraries}")
    run(compiler, *options, "-xc++", "-", *flags.split(), "-o", tmp_path / "lookup", input=joined)

    with Server() as server, tt.connect(server.address) as client:
        vocab = client.create_table("vocab", key_dtype="str", value_dtype="int64")
        vocab.insert(["hello", "world"], [2, 0])
        client.create_embedding("words", np.arange(6, dtype="float32").reshape(3, 2) / 2)
        assert run(tmp_path / "lookup", server.address).split() == ["2", "2.5", "0", "0.5"]
