"""ls, info, rm and reset."""

import pytest


@pytest.fixture
def names(client):
    client.create_embedding("e", [[1.0, 2.0]])
    client.create_map("m")
    client.create_table("t", key_dtype=str, value_dtype="int64", mutable=False)
    return ["e", "m", "t"]


def test_ls_has_a_line_for_each_name(cli, names):
    assert [row[:4] + row[-2:] for row in cli("ls").rows[1:]] == [
        ["e", "embedding", "static", "1", "-", "float64[2]"],
        ["m", "map", "mutable", "0", "-", "-"],
        ["t", "table", "uninitialised", "0", "str", "int64"],
    ]


def test_ls_of_an_empty_container_suggests_others(cli, names, container):
    result = cli("ls", "--container", f"{container}-not")
    assert (result.code, result.out) == (0, "")
    assert container in result.err.splitlines()[1]
    assert cli("ls", "--container", f"{container}-not", "--json").json == []


def test_info_agrees_with_ls_for_every_kind(cli, names):
    assert [cli("info", name, "--json").json for name in names] == cli("ls", "--json").json


def test_info_shows_the_specification_and_counts(cli, client):
    table = client.create_table("t", key_dtype="int64", value_dtype={"v": ("int8", (2, 3))})
    table.find([1, 2], {})
    lines = {row[0]: " ".join(row[1:]) for row in cli("info", "t").rows}
    assert lines["values"] == "{v: int8[2, 3]}"
    assert (lines["misses"], lines["uid"]) == ("2", table.info().uid)


def test_rm_deletes_one_name_of_any_kind(cli, client, names, container):
    while names:
        name = names.pop()
        assert cli("rm", name, "--json").json == {"container": container, "deleted": name}
        assert [resource.name for resource in client.list_resources()] == names
    assert cli("rm", "t").code == 1


def test_reset_empties_only_the_container_named(cli, client, names, container):
    other = client.container(f"{container}-other")
    other.create_map("m")
    assert cli("reset", f"{container}-other", "--json").json == {"reset": f"{container}-other"}
    assert other.list_resources() == []
    assert len(client.list_resources()) == len(names)


def test_reset_refuses_an_empty_or_contradicted_container(cli, client, names, container):
    assert cli("reset", "").code == 2
    assert cli("reset", container, "--container", "other").code == 2
    assert len(client.list_resources()) == len(names)
    assert cli("reset", container, "--container", container).code == 0


def test_ls_shows_the_shards_the_replicas_and_the_uid(cli, client):
    uid = client.create_map("m").info().uid
    header, row = cli("ls").rows
    assert (header[-5:-2], row[-5:-2]) == (["SHARDS", "REPLICAS", "UID"], ["1", "1", uid])


def test_a_container_is_not_called_empty_while_a_pin_keeps_a_resource(cli, client, container):
    with client.create_embedding(None, [[1.0]]) as private:
        for told in (cli("reset", container).out, cli("ls").err):
            assert ("1 unnamed resource of" in told, "empty" in told) == (True, False)
        assert cli("ls", "--json").json == []
        (row,) = (row for row in cli("ls", "--all").rows if row[0] == container)
        assert (row[1], private.info().uid in row, row[-2:]) == ("(unnamed)", True, ["(1", "pin)"])
        assert private.info().uid in {each["uid"] for each in cli("ls", "--all", "--json").json}
    assert "has no names" in cli("ls").err
