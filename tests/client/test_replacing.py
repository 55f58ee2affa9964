"""Calls that take the place of something: what they keep, and what they refuse to destroy."""

import numpy as np
import pytest

import tensortable as tt

MATRIX = np.ones((3, 2), "float32")


@pytest.fixture
def trained(client):
    return client.create_embedding("users", MATRIX, mutable=True, optimizer=tt.Sgd(1))


def test_an_upload_keeps_the_mutability_and_present_settings(client, trained, tmp_path):
    trained.configure(optimizer=tt.Adam(0.5))
    np.save(tmp_path / "rows.npy", MATRIX)
    for replace in (
        lambda **given: client.create_embedding("users", MATRIX, replace=True, **given),
        lambda **given: client.load_embedding(
            "users", tmp_path / "rows.npy", replace=True, **given
        ),
    ):
        client.create_embedding("users", MATRIX, mutable=True, optimizer=tt.Adam(0.5), replace=True)
        info = replace().info()
        assert (info.mutable, info.optimizer) == (True, tt.Adam(0.5))
        assert replace(optimizer=tt.Sgd(2)).info().optimizer == tt.Sgd(2)
        assert not replace(mutable=False).info().mutable
        assert not replace().info().mutable


def test_a_table_keeps_its_ttl_and_initializer(client, tmp_path):
    table = client.create_table(
        "t",
        key_dtype="str",
        value_dtype="float32",
        value_shape=(2,),
        initializer=tt.Normal(0.1, seed=1),
    )
    table.configure(ttl=3600)
    (tmp_path / "vectors.txt").write_text("cat 0.5 1.5\ndog 2.5 3.5\n")
    unknown = table.find("fox")
    loaded = client.load_table("t", tmp_path / "vectors.txt", replace=True)
    assert (loaded.info().ttl, loaded.find("cat").tolist()) == (3600, [0.5, 1.5])
    assert np.array_equal(loaded.find("fox"), unknown)


@pytest.mark.parametrize(
    "make",
    [
        lambda client: client.create_embedding("other", MATRIX),
        lambda client: client.create_table("other", key_dtype="int64", value_dtype="int64"),
    ],
    ids=["static", "another kind"],
)
def test_a_publish_frees_a_mutable_resource_only_with_replace(client, trained, make):
    other, uid = make(client), trained.info().uid
    with pytest.raises(tt.AlreadyExistsError, match=r"would delete it.*replace=True"):
        client.publish({"users": other})
    assert trained.info().uid == uid
    client.publish({"users": other}, replace=True)
    assert {info.uid for info in client.list_resources()} == {other.info().uid}


def test_a_publish_that_leaves_it_a_name_or_brings_its_like_needs_no_replace(client, trained):
    client.publish({"users": trained.copy(None, mutable=True)})
    uid = trained.info().uid
    client.publish({"users": trained.copy(None), "kept": trained})
    assert client.open_embedding("kept").info().uid == uid


def test_an_empty_container_is_not_reset(server, monkeypatch, container):
    with tt.connect(server.address, container="default") as default:
        kept = default.create_map(container)
        monkeypatch.setenv("TENSORTABLE_CONTAINER", "")
        with tt.connect(server.address) as unset:
            for empty in (default.container(""), unset):
                with pytest.raises(tt.InvalidArgumentError, match="container to reset is empty"):
                    empty.reset()
        kept.delete()


def test_a_listing_has_each_resources_names_and_holders(client, trained):
    client.publish({"alias": trained})
    with trained.pin():
        listed = [(info.names, len(info.holders)) for info in client.list_resources()]
    assert listed == [(("alias", "users"), 1)] * 2


def test_a_job_still_finds_its_table_after_a_configure_and_a_replacing_load(client, tmp_path):
    def create():
        return client.create_table(
            "t", key_dtype="str", value_dtype="float32", value_shape=2, optimizer=tt.Adam(0.1)
        )

    create().configure(optimizer=tt.Adagrad(1, initial_accumulator=3), ttl=60)
    (tmp_path / "vectors.txt").write_text("cat 0.5 1.5\ndog 2.5 3.5\n")
    client.load_table("t", tmp_path / "vectors.txt", replace=True)
    create().apply_gradients(["cat"], [[1, 0]])
    np.testing.assert_allclose(create().find(["cat", "dog"]), [[0, 1.5], [2.5, 3.5]], atol=1e-6)


def test_a_load_is_refused_if_the_max_rows_that_it_keeps_would_drop_some(client, tmp_path):
    table = client.create_table("t", key_dtype="str", value_dtype="int64", max_rows=2)
    table.insert(["old"], [7])
    (tmp_path / "vocab.txt").write_text("a\nb\nc\n")
    with pytest.raises(tt.InvalidArgumentError, match="more rows than the max_rows"):
        client.load_table("t", tmp_path / "vocab.txt", replace=True)
    assert table.find("old") == 7


def test_a_checkpoint_resumes_over_a_static_name(client, trained, tmp_path):
    pytest.importorskip("pyarrow")
    trained.apply_gradients([0], [[1, 1]])
    trained.save(tmp_path / "job.safetensors", state=True)
    trained.copy("job")
    info = client.load_embedding("job", tmp_path / "job.safetensors", replace=True).info()
    assert (info.mutable, info.steps) == (True, 1)
