import pytest

import tensortable as tt

COMMANDS = ["serve", "load", "export", "publish", "ls", "info", "find", "rm", "reset", "wait"]


def test_version(cli):
    assert cli("--version").rows == [["tensortable", tt.__version__]]


def test_no_arguments_lists_the_commands(cli):
    out = cli().out
    assert all(command in out for command in COMMANDS)


@pytest.mark.parametrize("command", COMMANDS)
def test_help_has_an_example(cli, command):
    result = cli(command, "--help")
    assert result.code == 0
    assert f"tensortable {command}" in result.out.partition("Examples:")[2]


@pytest.mark.parametrize(
    "line", [["nope"], ["info"], ["ls", "--nope"], ["ls", "extra"], ["wait", "--timeout", "soon"]]
)
def test_bad_usage_exits_2_and_points_to_help(cli, line):
    result = cli(*line)
    assert (result.code, result.out) == (2, "")
    assert "--help" in result.err


@pytest.mark.parametrize("line", [["ls"], ["info", "t"], ["find", "t", "1"], ["rm", "t"]])
def test_a_server_that_is_down_exits_3_and_is_named(cli, vacant_address, line):
    result = cli(*line, "--address", vacant_address)
    assert (result.code, result.out) == (3, "")
    assert vacant_address in result.err


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        (["ls", "--address", "no port"], "BAD_ARGUMENT"),
        (["ls", "--container", "a b"], "BAD_NAME"),
        (["info", "_hidden"], "BAD_NAME"),
        (["info", "absent", "--json"], "RESOURCE_NOT_FOUND"),
    ],
)
def test_a_refusal_exits_1_with_its_reason(cli, line, reason):
    result = cli(*line)
    assert (result.code, result.out) == (1, "")
    assert f"[{reason}]" in result.err


def test_a_real_process_prints_no_traceback(spawn, server):
    process = spawn("info", "absent", "--address", server.address)
    _, err = process.communicate()
    assert process.returncode == 1
    assert err.startswith("error: ")
    assert "Traceback" not in err


def test_a_flags_choices_complete(spawn):
    words = {"COMP_WORDS": "tensortable load v f --format word", "COMP_CWORD": "5"}
    out, _ = spawn("load", _TENSORTABLE_COMPLETE="complete_bash", **words).communicate()
    assert out.split() == ["word2vec", "word2vec-binary"]


@pytest.mark.parametrize("command", [["rm", "t"], ["restore", "backup", "--replace"]])
def test_an_empty_container_is_not_taken_for_the_default(cli, command):
    result = cli(*command, "--container", "")
    assert (result.code, "it is empty" in result.err) == (2, True)
