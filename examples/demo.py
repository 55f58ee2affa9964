"""A short tour against a real server, with the made-up drinks in sample/. Run `make demo`."""

import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np

import tensortable as tt
from tensortable_testing import ServerProcess

SAMPLE = Path(__file__).parent / "sample"


def load(client: tt.Client) -> None:
    vocab = client.create_table("vocab", key_dtype="str", value_dtype="int64", mutable=False)
    vocab.initialize_from_file(SAMPLE / "vocab.txt")

    matrix = np.loadtxt(SAMPLE / "vectors.csv", np.float32, delimiter=",", skiprows=1)
    client.create_embedding("vectors", matrix)

    menu = client.create_table(
        "menu", key_dtype="int64", value_dtype={"drink": "str", "price": "float32"}
    )
    menu.insert([101, 102], {"drink": ["iced tea", "hot cocoa"], "price": [2.5, 3.25]})


def look_up(client: tt.Client) -> None:
    vocab, vectors = client.pin(client.open_table("vocab"), client.open_embedding("vectors"))
    tokens = [["iced", "coffee"], ["hot", "soup"]]
    ids = vocab.find(tokens, default=0)
    print(f"\n>>> ids = vocab.find({tokens}, default=0)\n{ids}")
    print(f"\n>>> vectors.lookup(ids)\n{vectors.lookup(ids)}")
    print(f"\n>>> vectors.pool(ids, combiner='mean')\n{vectors.pool(ids, combiner='mean')}")


def run_command(address: str, line: str) -> None:
    print(f"\n$ tensortable {line}", flush=True)
    arguments = [*shlex.split(line), "--address", address, "--container", "demo"]
    subprocess.run([sys.executable, "-m", "tensortable_cli", *arguments], check=True)


def main() -> None:
    with ServerProcess() as server, tt.connect(server.address, container="demo") as client:
        print(f"Started a server on {server.address}.")
        load(client)
        look_up(client)
        run_command(server.address, "ls")
        run_command(server.address, "find vectors 1 2")
        run_command(server.address, """find menu 102 101 999 --default '{"drink": "water"}'""")


if __name__ == "__main__":
    main()
