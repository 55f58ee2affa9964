import pytest


@pytest.fixture
def run(cli, start, damaged):
    server, _ = start(data_dir=damaged[0])
    return lambda *words: cli(*words, "--address", server.address, "--container", "default")


def test_ls_and_info_show_the_damage(run, damaged):
    assert [row[2] for row in run("ls").rows[1:]] == ["damaged", "static"]
    assert damaged[1].name in run("info", "bad", "--json").json["damage"]
    assert ["state", "damaged"] in run("info", "bad").rows


def test_wait_gives_up_at_once_on_a_damaged_name_only(run):
    result = run("wait", "bad", "--timeout", "inf")
    assert (result.code, "DAMAGED" in result.err) == (1, True)
    assert run("wait", "good").code == 0


def test_rm_removes_it_with_its_files(run, damaged):
    assert run("rm", "bad").code == 0
    assert not damaged[1].parent.exists()
    assert [row[0] for row in run("ls").rows[1:]] == ["good"]
