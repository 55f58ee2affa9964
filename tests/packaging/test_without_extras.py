"""The package works with none of its extras, although `make test` installs them."""

import subprocess
import sys

import pytest

# Importing a module that sys.modules maps to None raises ImportError.
PROGRAM = """
import sys

extras = "pyarrow fsspec pandas safetensors prometheus_client grpc_health grpc_reflection"
sys.modules.update(dict.fromkeys([*extras.split(), "torch", "tensorflow"]))

import tensortable as tt
from tensortable_cli.main import run
from tensortable_server import Server

with Server(data_dir="data") as server, tt.connect(server.address) as client:
    words = client.create_embedding("words", [[1.0]], mutable=True, optimizer=tt.Sgd(0.5))
    words.apply_gradients([0], [[1.0]])
    words.save("words.npy")
    print(client.load_embedding("loaded", "words.npy").mirror("cache").lookup([0]).tolist())
    for command in ("load vocab vocab.txt", "find vocab world", "export vocab vocab.parquet"):
        print("exit", run([*command.split(), "--address", server.address]))
"""


def test_it_serves_trains_and_loads_and_names_the_extra_that_a_format_needs(tmp_path):
    (tmp_path / "vocab.txt").write_text("hello\nworld\n")
    command = [sys.executable, "-c", PROGRAM]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    lines = [line.split() for line in done.stdout.splitlines()]
    assert ["[[0.5]]"] in lines
    assert ["world", "1"] in lines
    assert [line[1] for line in lines if line[0] == "exit"] == ["0", "0", "1"]
    assert "pip install 'tensortable[files]'" in done.stderr


@pytest.mark.parametrize(
    ("extra", "library"), [("feast", "feast"), ("ray", "ray"), ("spark", "pyspark")]
)
def test_an_adapter_names_its_extra(extra, library):
    program = f"import sys; sys.modules['{library}'] = None; import tensortable.{extra}"
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, check=False)
    assert f"pip install 'tensortable[{extra}]'" in done.stderr.decode()
