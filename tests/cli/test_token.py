import pytest

from tensortable_cli.main import app
from tensortable_server.access import keyring


@pytest.fixture
def token(cli, tmp_path):
    return lambda *arguments: cli("token", "--tokens", str(tmp_path / "tokens"), *arguments)


def test_a_token_works_from_when_it_is_made_until_it_is_revoked(
    cli, token, start, tmp_path, monkeypatch
):
    monkeypatch.setattr(keyring, "FRESH_SECONDS", 0)
    first = token("--grant", "*=admin", "--json").json
    assert (tmp_path / "tokens").stat().st_mode & 0o777 == 0o600
    monkeypatch.setenv("TENSORTABLE_ADDRESS", start(tokens=tmp_path / "tokens")[0].address)
    ((second,),) = token("--grant", "a=read", "--grant", "b=write", "--name", "job").rows
    assert cli("ls", "--container", "a", "--token", second).code == 0
    assert "NOT_GRANTED" in cli("reset", "b", "--token", second).err
    assert "NO_TOKEN" in cli("ls").err
    assert (cli("wait").code, cli("wait", "--token", second).code) == (0, 0)
    assert cli("wait", "name").code == 1
    assert "NAME_TAKEN" in token("--grant", "a=read", "--name", "job").err
    assert token("--revoke", "job").code == 0
    assert "BAD_TOKEN" in cli("wait", "--token", second).err
    assert first["name"] in token("--revoke", "job").err
    monkeypatch.setenv("TENSORTABLE_TOKEN", first["token"])
    assert cli("backup", str(tmp_path / "backup")).code == 0
    assert first["token"] not in cli("ls", "--help").out


@pytest.mark.parametrize(
    "arguments",
    [
        [],
        ["--grant", "a"],
        ["--grant", "=read"],
        ["--grant", "a*=read"],
        ["--grant", "a=all"],
        ["--grant", "a=read", "--grant", "a=write"],
        ["--grant", "a=read", "--name", "a b"],
        ["--grant", "a=read", "--revoke", "b"],
    ],
)
def test_bad_usage_makes_no_file(token, tmp_path, arguments):
    assert token(*arguments).code == 2
    assert not (tmp_path / "tokens").exists()


def test_some_other_file_is_left_as_it_is(token, tmp_path):
    (tmp_path / "tokens").write_text("my notes\n")
    result = token("--grant", "a=read")
    assert (result.code, result.out, "line 1" in result.err) == (1, "", True)
    assert (tmp_path / "tokens").read_text() == "my notes\n"


def test_a_last_line_with_no_newline_is_kept_apart(token, tmp_path):
    (tmp_path / "tokens").write_text("# ours")
    token("--grant", "a=read")
    assert len(keyring.Keyring(tmp_path / "tokens")) == 1


def test_every_client_command_takes_credentials(cli):
    names = {
        command.name or command.callback.__name__.replace("_", "-")
        for command in app.registered_commands
    }
    for name in names - {"serve", "check", "token"}:
        assert "--tls-ca" in cli(name, "--help").out, name
