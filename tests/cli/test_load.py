import gzip
import io
import os
import pty
import signal
import subprocess
import sys

import numpy as np
import pytest

from tensortable_cli.file_options import by_column, columns
from tests.client.samples import as_dict
from tests.support.proxy import Proxy


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "ab.txt").write_text("a\nb\n")
    (tmp_path / "c.txt").write_text("c\n")
    (tmp_path / "gap.txt").write_text("a\n\nb\n")
    (tmp_path / "glove.txt").write_text("a 1 2\n")
    np.savez("two.npz", small=np.ones((1, 2), "f2"), large=np.ones((1500, 2, 3), "f4"))


def test_one_line_says_what_was_loaded(cli, client):
    result = cli("load", "v", "ab.txt")
    assert (result.code, result.err, result.out.count("\n")) == (0, "", 1)
    assert result.out.startswith("Loaded v from vocab: table, 2 rows of str to int64, ")
    assert as_dict(client.open_table("v")) == {"a": 0, "b": 1}
    out = cli("load", "m", "two.npz", "--tensor", "large", "--mutable").out
    assert "from npz: mutable embedding, 1,500 rows of float32[2, 3], " in out


def test_json_has_the_format_and_all_of_info(cli):
    loaded = cli("load", "v", "glove.txt", "--value-dtype", "float16", "--json").json
    assert loaded.keys() - cli("info", "v", "--json").json.keys() == {"loaded", "format"}
    assert (loaded["loaded"], loaded["format"], loaded["value_dtype"]) == (True, "glove", "float16")
    assert (
        cli("load", "e", "glove.txt", "--kind", "embedding", "--json").json["kind"] == "embedding"
    )


def test_a_header_that_was_guessed_is_shown(cli, tmp_path):
    pytest.importorskip("pyarrow")
    (tmp_path / "t.csv").write_text("apple,oops\npear,2\nplum,3\n")
    ending = ". Took line 1 as the header: 'apple', 'oops'. If it is a row, give --no-header.\n"
    assert cli("load", "t", "t.csv").out.endswith(ending)
    assert cli("load", "t", "t.csv", "--json").json["header"] == ["apple", "oops"]
    assert "header" not in cli("load", "t", "t.csv", "--header").out
    (tmp_path / "saved.csv").write_text("key::str,value\n007,2\n")
    (tmp_path / "bare.csv").write_text("pear,2\n")
    for file in ("saved.csv", "bare.csv"):
        assert "header" not in cli("load", file, file).out
    (tmp_path / "m.csv").write_text("Title\n\na\x1b,b,c,d,e,f,g,h,i,j\n" + "0.5," * 9 + "0.5\n")
    out = cli("load", "m", "m.csv", "--kind", "embedding").out
    assert "line 3 as the header: 'a\\x1b', 'b', " in out
    assert "'h' and 2 more. " in out


def test_a_taken_name_needs_a_flag(cli, client):
    assert cli("load", "v", "ab.txt").code == cli("load", "v", "ab.txt").code == 0
    result = cli("load", "v", "c.txt")
    assert result.code == 1
    assert all(word in result.err for word in ("--replace", "--if-absent", "[NAME_TAKEN]"))
    assert cli("load", "v", "absent.txt", "--if-absent").out.startswith("Kept v, ")
    assert cli("load", "v", "c.txt", "--if-absent", "--json").json["loaded"] is False
    assert as_dict(client.open_table("v")) == {"a": 0, "b": 1}
    assert cli("load", "v", "c.txt", "--replace").code == 0
    assert as_dict(client.open_table("v")) == {"c": 0}


def test_if_absent_gives_way_to_one_that_finishes_first(cli, client, monkeypatch):
    class Overtaken(io.BytesIO):
        def read(self, count):
            client.load_table("v", "c.txt")
            return super().read(count)

    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(Overtaken(b"a\n")))
    assert cli("load", "v", "-", "--if-absent", "--json").json["loaded"] is False
    assert as_dict(client.open_table("v")) == {"c": 0}


def test_several_that_start_at_once_all_succeed_and_one_loads(cli, client, spawn):
    line = ("load", "v", "ab.txt", "--if-absent", "--mutable")
    processes = [spawn(*line) for _ in range(3)]
    verbs = sorted(process.communicate()[0].split()[0] for process in processes)
    assert verbs == ["Kept", "Kept", "Loaded"]
    assert [process.returncode for process in processes] == [0, 0, 0]


def test_standard_input_may_be_compressed(cli, client, monkeypatch):
    with open("two.npz", "rb") as file:  # noqa: PTH123
        data = gzip.compress(file.read())
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(data)))
    assert cli("load", "m", "-", "--tensor", "small").code == 0
    assert client.open_embedding("m").export().tolist() == [[1, 1]]


@pytest.mark.parametrize(
    ("line", "code", "advice"),
    [
        (["gap.txt"], 1, "line 2: the line is blank"),
        (["gap.txt"], 1, "--blank-lines keep"),
        (["two.npz"], 1, "choose one with --tensor: 'large'"),
        (["ab.txt", "--stack"], 1, "--stack does not apply"),
        (["absent.txt"], 1, "no such file [BAD_FILE]"),
        (["ab.txt", "--replace", "--if-absent"], 2, "cannot go with"),
        (["two.npz", "--tensor", "small", "--duplicates", "last"], 1, "has no keys"),
        (["ab.txt", "--format", "excel"], 2, "expected one of vocab, "),
        (["ab.txt", "--fill-null", "0", "--fill-null", "a=1"], 2, "COLUMN=VALUE"),
    ],
)
def test_a_mistake_is_explained_in_the_command_lines_terms(cli, client, line, code, advice):
    result = cli("load", "v", *line)
    assert (result.code, result.out, client.list_resources()) == (code, "", [])
    assert advice in result.err


def test_a_missing_extra_gives_the_install_command(cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "fsspec.core", None)
    result = cli("load", "v", "memory://vocab.txt")
    assert result.code == 1
    assert "pip install 'tensortable[files]'" in result.err


def test_columns_are_names_or_numbers():
    assert columns(["a b,2", '"2024","x,y",007']) == ["a b", 2, "2024", "x,y", 7]
    assert by_column([""], "--fill-null") == ""
    assert by_column(["a=", "b=x=y"], "--fill-null") == {"a": "", "b": "x=y"}


def test_a_terminal_gets_a_bar_and_the_name_as_plain_text(cli):
    near, far = pty.openpty()
    line = [sys.executable, "-m", "tensortable_cli", "load", "[red]\x1b]0;x\x07", "ab.txt"]
    with subprocess.Popen(line, stdout=far, stderr=far, env=os.environ | {"TERM": "xterm"}):
        os.close(far)
        screen = b""
        while b"int64" not in screen:
            screen += os.read(near, 4096)
    os.close(near)
    assert b"Loading '[red]\\x1b]0;x\\x07'" in screen
    assert b"100%" in screen
    assert b"\x07" not in screen


def test_an_interrupt_leaves_nothing_behind(cli, client, server, spawn, tmp_path):
    before = client.load_table("v", "ab.txt").info()
    np.savez("large.npz", np.ones((1000, 8000), "f4", order="F"))
    (scratch := tmp_path / "scratch").mkdir()
    with Proxy(server.address) as proxy:
        proxy.requests.hold(after=1 << 20)
        line = ("load", "v", "large.npz", "--replace", "--address", proxy.address)
        process = spawn(*line, "--transport", "grpc", TMPDIR=str(scratch))
        proxy.requests.wait_until_holding()
        process.send_signal(signal.SIGINT)
        out, err = process.communicate()
    assert (process.returncode, out, err.strip()) == (130, "", "")
    assert (client.list_resources(), list(scratch.iterdir())) == ([before], [])


def test_a_delimiter_can_be_named(cli, client, tmp_path):
    pytest.importorskip("pyarrow")
    (tmp_path / "t.dat").write_text("1~Oslo\n2~Lima\n")
    assert cli("load", "t", "t.dat", "--delimiter", "~").code == 0
    assert as_dict(client.open_table("t")) == {1: "Oslo", 2: "Lima"}
    (tmp_path / "t.dat").write_text("1\tOslo,Lima\n")
    assert cli("load", "u", "t.dat", "--delimiter", r"\t").code == 0
    assert as_dict(client.open_table("u")) == {1: "Oslo,Lima"}
