import pytest

MARKUP = "[red]:smile:[/blue]"
ESCAPES = "a\x1b[2J\x9b\u202e\nb"


def is_inert(text):
    return text.replace("\n", "").isprintable()


@pytest.mark.parametrize(("text", "shown"), [(MARKUP, MARKUP), (ESCAPES, repr(ESCAPES))])
def test_stored_text_is_printed_as_plain_text(cli, client, text, shown):
    client.create_table(text, key_dtype=str, value_dtype={text: str}).insert([text], {text: [text]})
    assert cli("find", text, text).rows == [["KEY", shown], [shown, shown]]
    assert cli("find", text, text, "--json").json[0]["value"] == {text: text}
    assert is_inert(cli("find", text, text, "--json").out)
    for line in (["ls"], ["info", text], ["wait", text], ["rm", text]):
        out = cli(*line).out
        assert shown in out
        assert is_inert(out)


@pytest.mark.parametrize("line", [["info", ESCAPES], ["ls", ESCAPES], ["ls", f"--{ESCAPES}"]])
def test_errors_carry_no_escapes(cli, line):
    result = cli(*line)
    assert result.code != 0
    assert is_inert(result.err)


def test_empty_and_padded_keys_are_quoted(cli, client):
    client.create_table("t", key_dtype=str, value_dtype="int8").insert(["", "a "], [1, 2])
    assert cli("find", "t", "", "a ").out == "KEY   VALUE\n''    1\n'a '  2\n"


def test_columns_align_by_width_on_the_screen(cli, client):
    client.create_table("t", key_dtype=str, value_dtype="int8").insert(["東京", "Oslo"], [1, 2])
    assert cli("find", "t", "東京", "Oslo").out == "KEY   VALUE\n東京  1\nOslo  2\n"


def test_a_long_name_is_not_cut_or_folded(cli, client):
    client.create_map("n" * 500)
    assert cli("ls").rows[1][0] == "n" * 500


def test_a_terminal_that_lacks_a_character_gets_its_escape(spawn, server, client, container):
    client.create_map("東")
    flags = ["--address", server.address, "--container", container]
    assert "\\u6771" in spawn("ls", *flags, PYTHONIOENCODING="ascii").communicate()[0]
