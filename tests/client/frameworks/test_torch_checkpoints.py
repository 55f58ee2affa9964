"""save and load, and state_dicts that know their step."""

import io
import pathlib

import numpy as np
import pytest

import tensortable as tt

torch = pytest.importorskip("torch")
ttt = pytest.importorskip("tensortable.torch")
twins = pytest.importorskip("tests.client.frameworks.twins")


@pytest.fixture
def model(client):
    return twins.remote_model(client, kind=tt.Adam)


def optimizer_for(model):
    return ttt.RemoteOptimizer(model, local=torch.optim.Adam(model.parameters(), 0.01))


def train(model, optimizer):
    for batch in twins.batches(3):
        model(*batch).backward()
        optimizer.step()
        optimizer.zero_grad()
    return twins.weights(model)


def test_a_run_repeats_exactly_after_each_load(client, model, tmp_path):
    optimizer, uid = optimizer_for(model), model.users.resource.info().uid
    train(model, optimizer)
    ttt.save(torch.compile(model, backend="eager"), tmp_path / "run", optimizer.state_dict())
    expected = train(model, optimizer)
    for each in (model, model, twins.remote_model(client, "elsewhere ", tt.Adam)):
        each.users.resource.insert([99], [[1, 2, 3]])
        each(*twins.batches(1)[0]).backward()
        optimizer = optimizer_for(each)
        optimizer.load_state_dict(ttt.load(each, tmp_path / "run"))
        assert (each.users.num_embeddings, each.users.resource.info().steps) == (12, 3)
        np.testing.assert_array_equal(train(each, optimizer), expected)
    assert model.users.resource.info().uid == uid


def test_extra_state_comes_back_as_it_was(model, tmp_path):
    schedule = torch.optim.lr_scheduler.MultiStepLR(optimizer_for(model), [2, 2, 5])
    plain = {"schedule": schedule.state_dict(), 3: (None, float("inf"), "é", [True, {1}])}
    arrays = [
        torch.arange(6).reshape(2, 3).T,
        torch.tensor(1.5, dtype=torch.bfloat16),
        torch.empty(0, 2),
        torch.eye(2).to_sparse(),
        torch.get_rng_state(),
        np.arange(3, dtype=np.uint32),
    ]
    ttt.save(model, tmp_path, [plain, arrays])
    loaded = ttt.load(model, tmp_path)
    assert repr(loaded[0]) == repr(plain)
    torch.testing.assert_close(loaded[1], arrays, rtol=0, atol=0)


def test_a_save_that_fails_or_is_cut_off_leaves_the_earlier_one_whole(model, tmp_path, monkeypatch):
    def cut_off(*_, **__):
        raise KeyboardInterrupt

    ttt.save(model, tmp_path, "earlier")
    earlier, listing = twins.weights(model), sorted(tmp_path.iterdir())
    train(model, optimizer_for(model))
    with pytest.raises(tt.InvalidArgumentError, match="state to save"):
        ttt.save(model, tmp_path, object())
    assert sorted(tmp_path.iterdir()) == listing
    with monkeypatch.context() as patched:
        # As in a killed process, nothing is cleaned up.
        patched.setattr("shutil.rmtree", lambda *_, **__: None)
        patched.setattr(pathlib.Path, "replace", cut_off)
        with pytest.raises(KeyboardInterrupt):
            ttt.save(model, tmp_path, "later")
    assert ttt.load(model, tmp_path) == "earlier"
    np.testing.assert_array_equal(twins.weights(model), earlier)
    ttt.save(model, tmp_path, "later")
    assert len(list(tmp_path.iterdir())) == len(listing)
    assert ttt.load(model, tmp_path) == "later"


def test_a_checkpoint_that_does_not_fit_changes_nothing(client, model, tmp_path):
    with pytest.raises(FileNotFoundError):
        ttt.load(model, tmp_path)
    ttt.save(model, tmp_path)
    trained = train(model, optimizer_for(model))
    wider = client.create_table("wider", key_dtype="int64", value_dtype="float32", value_shape=4)
    for name, other in {"head": torch.nn.Linear(3, 2), "users": ttt.RemoteEmbedding(wider)}.items():
        own = getattr(model, name)
        setattr(model, name, other)
        with pytest.raises(tt.InvalidArgumentError, match=f"another model: for '{name}"):
            ttt.load(model, tmp_path)
        setattr(model, name, own)
    (local,) = tmp_path.glob("*/local.npz")
    local.write_bytes(local.read_bytes()[:-30])
    with pytest.raises(tt.InvalidArgumentError, match="damaged"):
        ttt.load(model, tmp_path)
    np.testing.assert_array_equal(twins.weights(model), trained)


@pytest.mark.parametrize("differs", ["initializer", "rows"])
def test_a_later_resource_that_does_not_fit_leaves_the_earlier_ones(
    client, model, tmp_path, differs
):
    def words(count):
        return ttt.RemoteEmbedding(client.create_embedding(None, np.ones((count, 3)), mutable=True))

    model.words = words(2)
    ttt.save(model, tmp_path)
    model.items.resource.insert([99], [[1, 2, 3]])
    if differs == "rows":
        model.words = words(3)
    else:
        client.open_table("users").configure(initializer=tt.Zeros())
    with pytest.raises(tt.InvalidArgumentError, match=f"another model.*{differs}"):
        ttt.load(model, tmp_path)
    assert model.items.resource.contains(99)


def test_a_state_dict_loads_only_beside_the_rows_of_its_step(model):
    train(model, optimizer_for(model))
    torch.save(model.state_dict(), file := io.BytesIO())
    saved = dict(torch.load(io.BytesIO(file.getvalue()), weights_only=True))
    model.load_state_dict(saved)
    train(model, optimizer_for(model))
    with pytest.raises(tt.FailedPreconditionError, match=r"of step 3, but .*'users'.* at step 6"):
        model.load_state_dict(saved, strict=False)
    model.load_state_dict({name: saved[name] for name in ("head.weight", "head.bias")})
    assert torch.equal(model.head.weight, saved["head.weight"])


def test_a_state_dict_loads_into_a_model_on_static_copies_of_its_step(model, tmp_path):
    train(model, optimizer_for(model))
    served = twins.Model(*(type(it)(it.resource.copy()) for it in list(model.children())[:3]))
    served.load_state_dict(model.state_dict())
    np.testing.assert_array_equal(twins.weights(served), twins.weights(model))
    train(model, optimizer_for(model))
    with pytest.raises(tt.FailedPreconditionError, match=r"of step 6, but .* at step 3"):
        served.load_state_dict(model.state_dict())
    ttt.save(model, tmp_path)
    with pytest.raises(tt.FailedPreconditionError, match=r"is static.*load_state_dict"):
        ttt.load(served, tmp_path)
