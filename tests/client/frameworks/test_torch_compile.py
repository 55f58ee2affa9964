"""Remote modules under torch.compile."""

import gc

import pytest

import tensortable as tt

torch = pytest.importorskip("torch")
ttt = pytest.importorskip("tensortable.torch")
twins = pytest.importorskip("tests.client.frameworks.twins")


@pytest.fixture(autouse=True)
def _forget_graphs():
    yield
    torch.compiler.reset()


def compiled(function):
    return torch.compile(function, backend="aot_eager", fullgraph=True)


@pytest.mark.parametrize("reads", ["plain", "fetch", "prefetch"])
def test_a_whole_graph_trains_as_eager_code_does(client, calls, reads):
    results = []
    for prefix, wrap in (("eager ", lambda function: function), ("compiled ", compiled)):
        model = twins.remote_model(client, prefix)
        modules, optimizer = (model.users, model.items, model.history), ttt.RemoteOptimizer(model)

        @wrap
        def loss(batch, model=model, modules=modules):
            if reads != "plain":
                batch = ttt.fetch(*zip(modules, batch, strict=True))
            return model(*batch)

        batches = twins.batches(2) + twins.batches(2, size=5)
        calls.clear()
        for batch in ttt.prefetch(batches, dict(enumerate(modules)) if reads == "prefetch" else {}):
            torch.autograd.grad(loss(batch), model.head.weight)
            loss(batch).backward()
            optimizer.step()
        if reads != "plain":
            assert calls.count("RunBatch") == (8 if reads == "fetch" else 4)
        results.append(twins.weights(model))
    twins.assert_alike(*results)


def test_a_compiled_step_zeroes_and_clips_the_rows(client):
    def train(model, optimizers, batch):
        model(*batch).backward()
        model.zero_grad()
        model(*batch).backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 0.3)
        for optimizer in optimizers:
            optimizer.step()
        for optimizer in optimizers:
            optimizer.zero_grad()

    ours, theirs = twins.remote_model(client), twins.local_model()
    for model, run in ((ours, torch.compile(train, backend="eager")), (theirs, train)):
        dense = torch.optim.SGD(twins.dense_parameters(model), 0.1)
        optimizers = dense, twins.rows_optimizer(model)
        for batch in twins.batches(3):
            run(model, optimizers, batch)
    twins.assert_alike(twins.weights(ours), twins.weights(theirs))


def test_offsets_weights_and_padding_stay_in_the_graph_and_are_checked(client):
    rows = torch.tensor(twins.ROWS[0])
    options = {"freeze": False, "mode": "sum", "padding_idx": 3}
    theirs = torch.nn.EmbeddingBag.from_pretrained(rows, **options)
    matrix = client.create_embedding("rows", rows, mutable=True, optimizer=tt.Sgd(1))
    ours = compiled(ttt.RemoteEmbeddingBag(matrix, mode="sum", padding_idx=3))
    ids, offsets, weights = torch.tensor([1, 3, 1, 7]), torch.tensor([0, 3]), torch.arange(4.0)
    results = [bag(ids, offsets, weights) for bag in (ours, theirs)]
    torch.testing.assert_close(*results)
    sum(results).square().sum().backward()
    ttt.step(ours)
    torch.testing.assert_close(torch.tensor(matrix.export()), rows - theirs.weight.grad)
    with pytest.raises(tt.InvalidArgumentError, match="offsets"):
        ours(ids, torch.tensor([0, 5]), weights)


def test_string_keys_are_read_between_graphs(client):
    settings = {"initializer": tt.Zeros(), "optimizer": tt.Sgd(1)}
    words = client.create_table("words", key_dtype="str", value_dtype="float32", **settings)
    model = torch.compile(ttt.RemoteEmbeddingBag(words, mode="sum"), backend="aot_eager")
    model(["a", "b", "a"], [0, 2]).sum().backward()
    ttt.step(model)
    assert words.find(["a", "b"]).tolist() == [-2, -1]


@pytest.mark.filterwarnings("ignore")
def test_a_trace_that_would_keep_its_example_s_rows_is_refused(client):
    module = ttt.RemoteEmbedding.from_pretrained(twins.ROWS[0], client=client)
    with pytest.raises(tt.FailedPreconditionError, match=r"torch\.compile"):
        torch.jit.trace(module, torch.tensor([1]))


def test_a_saved_graph_is_refused_without_its_module(client, tmp_path):
    module, keys = (
        ttt.RemoteEmbedding.from_pretrained(twins.ROWS[0], client=client),
        torch.arange(2),
    )
    torch.export.save(torch.export.export(module, (keys,)), tmp_path / "graph.pt2")
    loaded = torch.export.load(tmp_path / "graph.pt2").module()
    torch.testing.assert_close(loaded(keys), module(keys))
    del module
    torch.compiler.reset()
    gc.collect()
    with pytest.raises(tt.FailedPreconditionError, match="not in this process"):
        loaded(keys)
