import numpy as np
import pytest

import tensortable as tt


@pytest.fixture
def trained(client):
    rows = {"value_dtype": "float32", "value_shape": 2, "optimizer": tt.Sgd(0.5)}
    users = client.create_table("users", key_dtype="int64", initializer=tt.Zeros(), **rows)
    for _ in range(3):
        users.apply_gradients([7], [[2, 2]])
    client.create_embedding("items", np.ones((3, 2), "float32"))
    return users


def test_it_promotes_resources_to_another_container(cli, client, container, trained):
    serving = client.container(to := f"{container}-serving")
    command = ("copy", "users", "items", "--to", to, "--drop-initializer", "--quantize", "int8")
    assert cli(*command).out.startswith(f"Copied users at step 3 to users in the container {to}: ")
    assert [(it.name, it.initializer, it.quantize) for it in serving.list_resources()] == [
        ("items", None, "int8"),
        ("users", None, "int8"),
    ]
    trained.apply_gradients([7], [[2, 2]])
    assert "give --replace" in cli(*command).err
    assert serving.open_table("users").find(7).tolist() == [-3, -3]
    assert cli(*command, "--replace", "--json").json[0]["copied_at_step"] == 4
    assert serving.open_table("users").find(7).tolist() == [-4, -4]
    serving.reset()


def test_a_mutable_copy_gets_its_own_name(cli, client, trained):
    assert cli("copy", "branch=users", "--mutable").code == 0
    assert client.open_table("branch").info().steps == 3
    assert cli("copy", "users").code == 2


def test_a_copy_never_takes_the_name_of_its_source(cli, container, trained):
    assert "its own source" in cli("copy", "users", "--to", container, "--replace").err
    assert trained.info().mutable


def test_info_shows_the_training_and_the_copy(cli, trained):
    trained.copy("copy")
    lines = {row[0]: " ".join(row[1:]) for row in cli("info", "users").rows}
    assert lines["optimizer"].startswith("Sgd(lr=0.5")
    assert (lines["steps"], lines["last"][:8]) == ("3", "write 20")
    assert "at step 3" in cli("info", "copy").out
