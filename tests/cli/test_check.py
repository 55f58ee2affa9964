import json

import pytest

from tests.cli.stock import files_in, stock


def test_a_sound_directory_is_listed_and_left_as_it_is(cli, start, tmp_path):
    server, client = start(data_dir=tmp_path)
    count = stock(client)
    server.stop()
    before = files_in(tmp_path)
    rows = cli("check", str(tmp_path)).rows
    assert ["shop", "users", "table", "8,998", "ok"] in rows
    assert rows[-1] == ["Found", str(count), "resources", "sound."]
    assert files_in(tmp_path) == before


def test_damage_fails_the_check_names_the_file_and_is_not_repaired(cli, damaged):
    directory, file = damaged
    before = files_in(directory)
    result = cli("check", str(directory), "--json")
    assert (result.code, file.name in result.err) == (1, True)
    verdicts = [(each["names"], bool(each["damage"])) for each in json.loads(result.out)]
    assert verdicts == [(["bad"], True), (["good"], False)]
    assert files_in(directory) == before


def test_a_directory_in_use_is_refused(cli, start, tmp_path):
    start(data_dir=tmp_path)
    result = cli("check", str(tmp_path))
    assert (result.code, "DIRECTORY_IN_USE" in result.err) == (1, True)


@pytest.mark.parametrize("command", ["check", "restore"])
@pytest.mark.parametrize("path", [".", "absent", "notes.txt"])
def test_what_is_not_a_data_directory_is_refused_and_left_alone(cli, tmp_path, command, path):
    (tmp_path / "notes.txt").write_text("mine")
    result = cli(command, str(tmp_path / path))
    assert (result.code, "BAD_DIRECTORY" in result.err) == (1, True)
    assert files_in(tmp_path) == {tmp_path / "notes.txt": b"mine"}
