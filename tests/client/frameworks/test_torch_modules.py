"""RemoteEmbedding, RemoteEmbeddingBag and step, against torch's own modules and optimizers."""

import copy
import pickle

import numpy as np
import pytest

import tensortable as tt
from tests.support.tokens import Guarded

torch = pytest.importorskip("torch")
ttt = pytest.importorskip("tensortable.torch")
nn = torch.nn

ROWS = np.random.default_rng(0).normal(size=(30, 4)).astype(np.float32)
IDS = np.arange(len(ROWS))
WORDS = np.array([f"wörd{number}" for number in IDS], object)
OPTIMIZERS = {
    "sgd": (tt.Sgd(0.05), lambda weights: torch.optim.SGD(weights, 0.05)),
    "adagrad": (
        tt.Adagrad(0.05),
        lambda weights: torch.optim.Adagrad(weights, 0.05, 0, 0, 0.1, 1e-7),
    ),
    "adam": (tt.Adam(0.01, epsilon=1e-8), lambda weights: torch.optim.SparseAdam(weights, 0.01)),
}


def make(client, kind="embedding", optimizer=OPTIMIZERS["sgd"][0], name="rows"):
    """A resource that holds ROWS, and its key for each of them."""
    if kind == "embedding":
        return client.create_embedding(name, ROWS, mutable=True, optimizer=optimizer), IDS
    table = client.create_table(
        name, key_dtype=kind, value_dtype="float32", value_shape=4, optimizer=optimizer
    )
    keys = WORDS if kind == "str" else IDS * 2**40 - 5
    table.insert(keys, ROWS)
    return table, keys


def assert_close(ours, theirs):
    np.testing.assert_allclose(ours, torch.as_tensor(theirs).detach(), rtol=0, atol=1e-5)


@pytest.fixture
def matrix(client):
    return make(client, optimizer=tt.Sgd(1))[0]


@pytest.fixture
def module(matrix):
    return ttt.RemoteEmbedding(matrix)


def moved(matrix):
    """How far down each row's first number has gone, where it has."""
    change = np.round(ROWS - matrix.export(), 3)[:, 0]
    return {int(row): float(change[row]) for row in change.nonzero()[0]}


@pytest.mark.parametrize("kind", ["embedding", "int64", "str"])
@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_fifty_steps_match_a_sparse_embedding(client, kind, optimizer):
    resource, keys = make(client, kind, OPTIMIZERS[optimizer][0])
    ours = ttt.RemoteEmbedding(resource)
    theirs = nn.Embedding.from_pretrained(torch.tensor(ROWS), freeze=False, sparse=True)
    local, random = OPTIMIZERS[optimizer][1](list(theirs.parameters())), np.random.default_rng(1)
    for _ in range(50):
        ids, wanted = random.integers(25, size=(4, 5)), torch.tensor(random.normal(size=(4, 5, 4)))
        for rows in (ours(keys[ids]), theirs(torch.tensor(ids))):
            (rows - wanted).square().sum().backward()
        ttt.step(ours)
        local.step()
        local.zero_grad()
    assert_close(ours.requires_grad_(False)(keys), theirs.weight)
    assert np.abs(ours(keys).numpy() - ROWS).max() > 0.1


@pytest.mark.parametrize("mode", ["sum", "weighted", "mean", "max"])
@pytest.mark.parametrize("layout", ["2-D", "offsets", "last offset", "2-D and last offset"])
def test_bags_and_their_gradients_match_torch_s(matrix, mode, layout):
    options = {"mode": mode.replace("weighted", "sum"), "include_last_offset": "last" in layout}
    ours = ttt.RemoteEmbeddingBag(matrix, **options)
    theirs = nn.EmbeddingBag.from_pretrained(torch.tensor(ROWS), freeze=False, **options)
    ids, offsets = torch.tensor([[3, 3, 7], [29, 3, 0]], dtype=torch.int32), None
    if "2-D" in layout:
        theirs.include_last_offset = False
    else:
        ids, offsets = ids.flatten(), torch.tensor([0, 0, 4, 6] + [6] * ("last" in layout)).int()
    seen = []
    for bag in (ours, theirs):
        weights = torch.arange(6.0).reshape(ids.shape).requires_grad_()
        pooled = bag(ids, offsets, weights if mode == "weighted" else None)
        pooled.square().sum().backward()
        seen.append((pooled.detach(), weights.grad))
    torch.testing.assert_close(*seen)
    ttt.step(ours)
    assert_close(matrix.export(), theirs.weight - theirs.weight.grad)


@pytest.mark.parametrize(
    ("ids", "offsets", "is_closed"),
    [
        ([1, 2], [1], False),
        ([1, 2], [0, 3], False),
        ([1, 2], [0, 2, 1], False),
        ([1, 2], [[0]], False),
        ([1, 2], [0.0], False),
        ([1, 2], [], False),
        ([1, 2], [0, 1], True),
        ([], [], True),
        ([1, 2], None, False),
        ([[1, 2]], [0], False),
    ],
)
def test_bad_offsets_are_refused(matrix, ids, offsets, is_closed):
    with pytest.raises(tt.InvalidArgumentError, match="offsets"):
        ttt.RemoteEmbeddingBag(matrix, include_last_offset=is_closed)(ids, offsets)


@pytest.mark.parametrize("mode", ["sum", "mean", "max"])
def test_no_keys_give_no_rows_and_bags_of_zeros(client, mode):
    table, _ = make(client, "str")
    model = nn.ModuleList([ttt.RemoteEmbedding(table), ttt.RemoteEmbeddingBag(table, mode=mode)])
    results = [model[0]([]), model[1]([], [0, 0]), model[1]([[], []]), model[1]([], [])]
    assert [result.tolist() for result in results] == [[], [[0] * 4] * 2, [[0] * 4] * 2, []]
    sum(result.sum() for result in results).backward()
    ttt.step(model)
    assert_close(table.find(WORDS), ROWS)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float64"])
@pytest.mark.parametrize("shape", [(), (2, 3)])
def test_rows_keep_their_dtype_and_shape_and_gradients_sum_in_32_bits(client, dtype, shape):
    table = client.create_table(
        key_dtype="uint64",
        value_dtype=dtype,
        value_shape=shape,
        initializer=tt.Zeros(),
        optimizer=tt.Sgd(1),
    )
    module, keys = ttt.RemoteEmbedding(table), np.full(4096, 2**64 - 1, np.uint64)
    rows = module(keys)
    assert (rows.dtype, rows.shape) == (getattr(torch, dtype), (4096, *shape))
    rows.sum().backward()
    ttt.step(module)
    pooled = ttt.RemoteEmbeddingBag(table)(keys[None]).detach()
    torch.testing.assert_close(pooled, torch.full((1, *shape), -4096, dtype=rows.dtype))


def test_each_distinct_key_is_read_once(client):
    table, _ = make(client, "str")
    rows = ttt.RemoteEmbedding(table)([["wörd1", "wörd2"], ["wörd1".encode(), "wörd1"]])
    assert_close(rows.detach(), ROWS[[[1, 2], [1, 1]]])
    assert table.info().hits == 2


def test_all_uses_of_a_resource_make_one_step(client, matrix):
    client.publish({"alias": matrix.pin()})
    handles = [matrix, client.open_embedding("rows"), client.open_embedding("alias"), matrix.pin()]
    model = nn.ModuleList(map(ttt.RemoteEmbedding, handles))
    model.append(model[0])
    for number, module in enumerate(model):
        (module([0, 0]) + module([0, number + 1])).sum().backward()
    ttt.step(model)
    assert moved(matrix) == {0: 15, 1: 1, 2: 1, 3: 1, 4: 1, 5: 1}
    assert matrix.info().steps == 1


def test_a_pin_and_a_name_that_has_moved_on_are_two_resources(client, matrix):
    pinned, (successor, _) = matrix.pin(), make(client, optimizer=tt.Sgd(1), name=None)
    model = nn.ModuleList(map(ttt.RemoteEmbedding, [pinned, matrix]))
    client.publish({"rows": successor})
    (model[0]([1]) + model[1]([2])).sum().backward()
    ttt.step(model)
    assert (moved(pinned), moved(successor)) == ({1: 1}, {2: 1})


def test_a_step_is_one_round_trip_and_none_without_gradients(client, matrix, calls):
    table, keys = make(client, "int64", name="table")
    model = nn.ModuleList(map(ttt.RemoteEmbedding, [matrix, table]))
    (model[0]([1]) + model[1](keys[:1])).sum().backward()
    calls.clear()
    ttt.step(model, lr=2)
    ttt.step(model)
    assert calls == ["RunWriteBatch"]
    assert moved(matrix) == {1: 2}


def test_only_a_backward_pass_keeps_gradients(matrix, module):
    with torch.no_grad():
        assert not module([1]).requires_grad
    with torch.inference_mode():
        assert not module([1]).requires_grad
    assert not module.requires_grad_(False)([3]).requires_grad
    rows = module.requires_grad_()([4])
    module([5]).sum().backward()
    ttt.zero_grad(nn.Sequential(module))
    torch.autograd.grad(rows.sum(), rows)
    loss = module([6]).sum()
    loss.backward(retain_graph=True)
    loss.backward()
    ttt.step(module)
    assert moved(matrix) == {6: 2}


def test_static_resources_and_mirrors_are_frozen_and_a_step_on_only_those_is_refused(
    client, tmp_path
):
    static = client.create_embedding("static", ROWS)
    for resource in (static, static.mirror(tmp_path)):
        model = nn.Sequential(ttt.RemoteEmbedding(resource), nn.Linear(4, 1))
        assert_close(model[0](torch.tensor([2, 2])), ROWS[[2, 2]])
        copy.deepcopy(model)(torch.tensor([2])).sum().backward()
        assert len(list(model.parameters())) == 2
        for stepping in (ttt.step, ttt.RemoteOptimizer):
            with pytest.raises(tt.FailedPreconditionError, match="mutable=True"):
                stepping(model)


def test_a_refused_step_changes_nothing_and_does_not_spoil_the_next(client, matrix, module):
    model = nn.ModuleList([module, ttt.RemoteEmbedding(make(client, name="other")[0])])
    (module([1]) + model[1]([1]) * torch.inf).sum().backward()
    with pytest.raises(tt.InvalidArgumentError, match="other"):
        ttt.step(model)
    module([2]).sum().backward()
    ttt.step(model)
    assert moved(matrix) == {2: 1}


def test_steps_with_a_scaler_match_torch_s_through_growth_and_overflow(matrix, module):
    local = nn.Embedding.from_pretrained(torch.tensor(ROWS), freeze=False)
    optimizer = torch.optim.SGD(local.parameters(), 1)
    ours, theirs = (torch.amp.GradScaler("cpu", growth_interval=2) for _ in range(2))
    for number in range(8):
        ids, factor = torch.tensor([number, 1, 1]), 1e36 if number == 3 else 0.1
        ours.scale(module(ids).square().sum() * factor).backward()
        ttt.step(module, scaler=ours)
        ours.update()
        theirs.scale(local(ids).square().sum() * factor).backward()
        theirs.step(optimizer)
        theirs.update()
        optimizer.zero_grad()
        assert ours.get_scale() == theirs.get_scale()
    assert_close(matrix.export(), local.weight)
    assert matrix.info().steps == 7


def test_a_forgotten_scaler_is_refused_even_if_it_starts_late(matrix, module):
    module([0]).sum().backward()
    ttt.step(module)

    class Derived(torch.amp.GradScaler):
        pass

    scaler = Derived("cpu")
    for given in (None, None, 2.0, torch.amp.GradScaler("cpu")):
        scaler.scale(module([1]).sum()).backward()
        with pytest.raises(tt.InvalidArgumentError, match="scaler"):
            ttt.step(module, scaler=given)
    module([2]).sum().backward()
    ttt.step(module, scaler=torch.amp.GradScaler("cpu", enabled=False))
    scaler.cycle = scaler
    del scaler
    module([3]).sum().backward()
    ttt.step(module)
    assert moved(matrix) == {0: 1, 2: 1, 3: 1}


def test_keys_may_be_reused_before_the_backward_pass(matrix, module):
    ids = torch.tensor([1, 2])
    rows = module(ids)
    ids += 5
    rows.mul_(3).sum().backward()
    ttt.step(module)
    assert moved(matrix) == {1: 3, 2: 3}


def test_a_pickled_copy_trains_the_same_rows_and_starts_without_gradients(matrix, module):
    module([1]).sum().backward()
    twin = pickle.loads(pickle.dumps(module))
    twin([2]).sum().backward()
    ttt.step(twin)
    assert moved(matrix) == {2: 1}
    ttt.step(module)
    assert moved(matrix) == {1: 1, 2: 1}


def test_a_deep_copy_of_rows_that_can_change_is_refused(module):
    with pytest.raises(tt.FailedPreconditionError, match=r"torch\.save.*copy\(\)"):
        copy.deepcopy(nn.Sequential(module))


def test_a_module_describes_itself_as_torch_s_does(matrix):
    module = ttt.RemoteEmbedding(matrix, padding_idx=-1)
    assert (module.num_embeddings, module.embedding_dim, module.padding_idx) == (30, 4, 29)
    assert "RemoteEmbedding(<Embedding 'rows'" in repr(module)
    assert sum(parameter.numel() for parameter in module.parameters()) == 0


@pytest.mark.parametrize("kind", ["embedding", "int64", "str"])
@pytest.mark.parametrize("mode", [None, "sum", "mean", "max"])
def test_padding_matches_torch_s(client, kind, mode):
    resource, keys = make(client, kind, tt.Sgd(1))
    remote, local, options = ttt.RemoteEmbedding, nn.Embedding, {}
    if mode:
        remote, local, options = ttt.RemoteEmbeddingBag, nn.EmbeddingBag, {"mode": mode}
    ours = remote(resource, padding_idx=keys[7], **options)
    theirs = local.from_pretrained(torch.tensor(ROWS), freeze=False, padding_idx=7, **options)
    for ids in (np.array([[7, 7, 7], [9, 7, 2], [2, 2, 8]]), np.array([[1, 9]])):
        results = [ours(keys[ids]), theirs(torch.tensor(ids))]
        torch.testing.assert_close(*results)
        torch.testing.assert_close(ours(*ttt.fetch((ours, keys[ids]))), results[1])
        sum(results).square().sum().backward()
    ttt.step(ours)
    assert_close(ttt.RemoteEmbedding(resource)(keys).detach(), theirs.weight - theirs.weight.grad)


def test_a_padding_key_that_a_table_lacks_gives_zeros_and_is_never_stored(client, tmp_path):
    settings = {"initializer": tt.Normal(1, seed=1), "optimizer": tt.Sgd(1)}
    table = client.create_table("t", key_dtype="int64", value_dtype="float32", **settings)
    module = ttt.RemoteEmbedding(table, padding_idx=-1)
    module([-1, 5]).sum().backward()
    ttt.step(module)
    assert table.export()[0].tolist() == [5]
    mirrored = ttt.RemoteEmbedding(table.copy("static").mirror(tmp_path), padding_idx=-1)
    for each in (module, mirrored):
        assert each([5, -1]).tolist() == [table.find(5), 0]
        assert each(-1).item() == 0


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64])
def test_results_follow_the_model_s_dtype(matrix, module, dtype):
    local = nn.Embedding.from_pretrained(torch.tensor(ROWS), freeze=False)
    optimizer, ids = ttt.RemoteOptimizer(module), torch.tensor([1, 2, 1])
    module(ids).sum().backward()
    nn.ModuleList([module, local]).to(dtype)
    torch.testing.assert_close(module(ids), local(ids), rtol=0, atol=0)
    module(ids).sum().backward()
    optimizer.step()
    assert moved(matrix) == {1: 4, 2: 2}


def test_from_pretrained_is_frozen_unless_told_and_a_restart_finds_the_trained_rows(client):
    weights, ids = nn.Parameter(torch.tensor(ROWS)), torch.tensor([[1, 0]])
    frozen = ttt.RemoteEmbeddingBag.from_pretrained(weights, client=client, padding_idx=0)
    assert not frozen(ids).requires_grad
    assert_close(copy.deepcopy(frozen)(ids), ROWS[[1]])
    options = {"freeze": False, "client": client, "name": "rows", "optimizer": tt.Sgd(1)}
    for _ in range(2):
        module = ttt.RemoteEmbedding.from_pretrained(weights, **options)
        module(ids).sum().backward()
        ttt.step(module)
    assert moved(module.resource) == {0: 2, 1: 2}
    model = nn.ModuleList([module, frozen])
    optimizer = ttt.RemoteOptimizer(model)
    model.requires_grad_()[1](ids).sum().backward()
    with pytest.raises(tt.FailedPreconditionError, match="no optimizer"):
        optimizer.step()


def test_results_go_to_the_keys_device_or_else_the_module_s(module):
    nn.Sequential(module).to("meta")
    assert module(torch.tensor([1])).device.type == "cpu"
    assert module([1]).device.type == "meta"
    (fetched,) = ttt.fetch((module, torch.tensor([1])))
    assert [module(keys).device.type for keys in (fetched.to("meta"), fetched)] == ["meta", "cpu"]


def test_a_missing_key_needs_an_initializer(client):
    with pytest.raises(tt.NotFoundError, match=r"'tea'.*initializer"):
        ttt.RemoteEmbedding(make(client, "str")[0])(["wörd1", "tea"])


def test_mistakes_are_named(client, matrix, module):
    counts = client.create_table(key_dtype="int64", value_dtype="int64")
    for message, mistake in {
        "rows of floats": lambda: ttt.RemoteEmbedding(counts),
        "one of Table": lambda: ttt.RemoteEmbedding("rows"),
        "mode": lambda: ttt.RemoteEmbeddingBag(matrix, mode="sqrtn"),
        "'sum'": lambda: ttt.RemoteEmbeddingBag(matrix)([[1]], None, [[1.0]]),
        "shape": lambda: ttt.RemoteEmbeddingBag(matrix, mode="sum")([[1, 2]], None, [1.0, 2.0]),
        "float32": lambda: module(torch.tensor([1.0])),
        "30": lambda: module([1, 30]),
        "30 rows": lambda: ttt.RemoteEmbedding(matrix, padding_idx=30),
        "one key": lambda: ttt.RemoteEmbedding(matrix, padding_idx=[1]),
        "freeze=False": lambda: ttt.RemoteEmbedding.from_pretrained(ROWS, False, client=client),
        "local": lambda: ttt.RemoteOptimizer(module, local=module.parameters()),
        "Module": lambda: ttt.step(module.parameters()),
        "process group": lambda: ttt.step(module, group="world"),
    }.items():
        with pytest.raises(tt.InvalidArgumentError, match=message):
            mistake()


def test_a_saved_model_has_no_token(tmp_path):
    with Guarded(tmp_path) as guarded:
        token = guarded.token({"ours": "write"})
        embedding = guarded.client(token).create_embedding("e", np.float32([[7]]))
        torch.save(ttt.RemoteEmbedding(embedding), tmp_path / "model.pt")
        assert token.encode() not in (tmp_path / "model.pt").read_bytes()
        model = torch.load(tmp_path / "model.pt", weights_only=False)
        with pytest.raises(tt.UnauthenticatedError):
            model(torch.tensor([0]))
