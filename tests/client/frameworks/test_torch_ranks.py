"""Steps with a process group: two gloo ranks under DistributedDataParallel."""

import contextlib
import datetime
import json
import multiprocessing
import os
from pathlib import Path

import numpy as np
import pytest

import tensortable as tt
from tests.support.processes import PATIENCE, run_function

torch = pytest.importorskip("torch")
ttt = pytest.importorskip("tensortable.torch")
twins = pytest.importorskip("tests.client.frameworks.twins")

STEPS = 50
WORDS = np.array(["", "a\0", *"abcdéfgh"], object)
CLIPS = {
    "norm": lambda parameters: torch.nn.utils.clip_grad_norm_(parameters, 0.5),
    "inf": lambda parameters: torch.nn.utils.clip_grad_norm_(parameters, 0.1, "inf"),
    "value": lambda parameters: torch.nn.utils.clip_grad_value_(parameters, 0.05),
}


class Either(torch.nn.Module):
    def __init__(self, remote):
        super().__init__()
        self.remote, self.scale = remote, torch.nn.Parameter(torch.ones(1))

    def forward(self, uses_remote):
        return self.scale * (self.remote([1]) if uses_remote else 1)


class Model(torch.nn.Module):
    def __init__(self, client):
        super().__init__()
        torch.manual_seed(0)
        rows = {"value_dtype": "float32", "value_shape": 3, "initializer": tt.Normal(1, seed=1)}
        users = client.create_table("users", key_dtype="int64", optimizer=tt.Adam(0.01), **rows)
        words = client.create_table("words", key_dtype="str", optimizer=tt.Sgd(0.1), **rows)
        self.users, self.words = ttt.RemoteEmbedding(users), ttt.RemoteEmbeddingBag(words)
        self.head = torch.nn.Linear(3, 1)

    def forward(self, users, words):
        users, words = ttt.fetch((self.users, users), (self.words, words))
        return self.head(self.users(users) * self.words(words))[:, 0]


def train(model, share, group):
    dense, random = torch.optim.SGD(model.parameters(), 0.05), np.random.default_rng(0)
    for _ in range(STEPS):
        users, words = random.integers(20, size=8), WORDS[random.integers(10, size=(8, 3))]
        wanted = torch.tensor(random.normal(size=8))
        (model(users[share], words[share]) - wanted[share]).square().mean().backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
        ttt.step(model, group=group)
        dense.step()
        dense.zero_grad()


def learned(model):
    parts = (model.users.resource.find(range(20)), model.words.resource.find(WORDS))
    return np.concatenate([*parts, model.head.weight.detach()]).tolist()


def ordinary_loop(model, parallel, share, clip, **options):
    """Two batches for each step, with a scaler and clipping, and no word of ranks."""
    rows = twins.rows_optimizer(model, **options)
    dense, scaler = torch.optim.SGD(twins.dense_parameters(model), 0.1), torch.amp.GradScaler("cpu")
    for number, batch in enumerate(twins.batches(8)):
        is_last = number % 2
        with contextlib.nullcontext() if is_last or parallel is model else parallel.no_sync():
            scaler.scale(parallel(*(ids[share] for ids in batch))).backward()
        if is_last:
            for optimizer in (dense, rows):
                scaler.unscale_(optimizer)
            CLIPS[clip](parallel.parameters())
            for optimizer in (dense, rows):
                scaler.step(optimizer)
            scaler.update()
            parallel.zero_grad()
    return twins.weights(model)


def ordinary_loops(client, rank, folder):
    seen, parallel = {}, torch.nn.parallel.DistributedDataParallel
    for clip in CLIPS:
        model = twins.remote_model(client, f"{clip} ")
        wrapped = parallel(model, gradient_as_bucket_view=clip == "inf")
        ttt.save(wrapped, folder / "start")
        for blocking in (True, False):
            ttt.load(wrapped, folder / "start", group=torch.distributed.group.WORLD)
            weights = ordinary_loop(model, wrapped, slice(rank, None, 2), clip, blocking=blocking)
            seen[f"{clip}, {blocking}"] = weights.tolist()
    return seen


def outcome(action, *arguments, **named):
    try:
        action(*arguments, **named)
    except tt.TensorTableError as error:
        return [type(error).__name__, error.reason, str(error)]
    return None


def rank_main(rank, address, container, folder):
    dist, patience = torch.distributed, datetime.timedelta(seconds=PATIENCE)
    # With no backend named, get_backend() is "undefined".
    dist.init_process_group(None, f"file://{folder}/meeting", patience, 2, rank)
    client, world = tt.connect(address, container=container), dist.group.WORLD
    model = Model(client)
    train(torch.nn.parallel.DistributedDataParallel(model), slice(rank, None, 2), world)
    seen = {"learned": learned(model), "steps": model.users.resource.info().steps}
    seen |= ordinary_loops(client, rank, folder)

    def rows(name):
        options = {"initializer": tt.Zeros(), "optimizer": tt.Sgd(1)}
        return client.create_table(name, key_dtype="int64", value_dtype="float32", **options)

    module, others = ttt.RemoteEmbedding(rows("plain")), [ttt.RemoteEmbedding(rows("other"))]
    (module([1]) * (torch.nan if rank else 1)).sum().backward()
    seen["nan"] = outcome(ttt.step, module)
    seen["private"] = outcome(ttt.step, ttt.RemoteEmbedding(rows(None)))
    seen["fewer"] = outcome(ttt.step, torch.nn.ModuleList([module, *others[:rank]]))
    module([1]).sum().backward()
    seen["rate"] = outcome(ttt.step, module, lr=-rank)
    module([1]).sum().backward()
    seen["by hand"] = outcome(module.weight.grad.norm)
    CLIPS["norm"](module.parameters())
    seen["told late"] = outcome(ttt.step, module, independent=True)
    if rank:
        module([1]).sum().backward()
    ttt.step(module, group=world)
    seen["one idle"] = module([1]).item()
    wrapped = torch.nn.parallel.DistributedDataParallel(Either(ttt.RemoteEmbedding(rows("some"))))
    for _ in range(2):
        (wrapped(rank) * 8).sum().backward()
        norm = torch.nn.utils.clip_grad_norm_(wrapped.module.remote.parameters(), 1)
        ttt.step(wrapped)
    seen["unused"] = [norm.item(), wrapped.module.remote([1]).item()]
    wrapped = torch.nn.parallel.DistributedDataParallel(ttt.RemoteEmbedding(rows("only")))
    for _ in range(2):
        (wrapped(torch.tensor([1])) * (1 + rank)).sum().backward()
        ttt.step(wrapped)
    seen["only remote"] = wrapped.module([1]).item()
    del wrapped
    alone = ttt.RemoteEmbedding(rows("independent"))
    optimizer = ttt.RemoteOptimizer(alone, independent=True)
    alone([1]).sum().backward()
    for _ in range(1 + rank):
        CLIPS["value"](alone.parameters())
        optimizer.step()
    dist.barrier()
    seen["independent"] = [alone.resource.info().steps, alone([1]).item()]
    scaled, scaler = ttt.RemoteEmbedding(rows("scaled")), torch.amp.GradScaler("cpu", 8.0)
    for factor in (torch.inf if rank else 1, 1 + rank):
        scaler.scale(scaled([1]).sum() * factor).backward()
        ttt.step(scaled, group=world, scaler=scaler)
        scaler.update()
    seen["scaled"] = [scaler.get_scale(), scaled([1]).item()]
    second_alone = dist.new_group([1])
    if rank:
        module([1]).sum().backward()
        ttt.RemoteOptimizer(module, group=second_alone).step()
        seen["subgroup"] = module([1]).item()
    (folder / f"{rank}.json").write_text(json.dumps(seen))
    dist.destroy_process_group()


def play(address, container, folder):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    # Forked, so that torch is imported once.
    process = multiprocessing.get_context("fork").Process
    arguments = address, container, Path(folder)
    ranks = [process(target=rank_main, args=(rank, *arguments), daemon=True) for rank in (0, 1)]
    for rank in ranks:
        rank.start()
    for rank in ranks:
        rank.join()
    assert [rank.exitcode for rank in ranks] == [0, 0]


@pytest.fixture(scope="module")
def ranks(server, tmp_path_factory):
    """What each rank saw."""
    folder = tmp_path_factory.mktemp("ranks")
    run_function(play, server.address, "ranks", str(folder), timeout=4 * PATIENCE)
    with tt.connect(server.address, container="ranks") as client:
        client.reset()
    return [json.loads((folder / f"{rank}.json").read_text()) for rank in (0, 1)]


def test_two_ranks_match_one_process_on_the_joined_batch(client, ranks):
    model = Model(client)
    before = learned(model)
    train(model, slice(None), None)
    assert np.abs(np.subtract(learned(model), before)).max() > 0.1
    for seen in ranks:
        np.testing.assert_allclose(seen["learned"], learned(model), rtol=0, atol=1e-5)
        assert seen["steps"] == STEPS


@pytest.mark.parametrize(
    ("case", "words"),
    [
        ("nan", "nan"),
        ("private", "rank 1 trains"),
        ("fewer", "rank 1 has 2"),
        ("rate", "lr must"),
        ("told late", "clipped together"),
    ],
)
def test_an_error_reaches_every_rank(ranks, case, words):
    first, second = (seen[case] for seen in ranks)
    assert first[:2] == second[:2]
    assert first[0] == "InvalidArgumentError"
    assert words in first[2].lower()
    assert first[2].endswith(second[2])


@pytest.mark.parametrize("clip", CLIPS)
def test_an_ordinary_loop_under_ddp_matches_local_torch_on_the_joined_batch(ranks, clip):
    local = twins.local_model()
    expected = ordinary_loop(local, local, slice(None), clip)
    for seen in ranks:
        twins.assert_alike(seen[f"{clip}, True"], expected)
        assert seen[f"{clip}, False"] == seen[f"{clip}, True"]


def test_reading_one_rank_s_share_of_a_gradient_is_refused(ranks):
    assert "clip_grad_norm_" in ranks[0]["by hand"][2]


def test_ddp_lets_a_rank_leave_a_module_unused(ranks):
    assert [seen["unused"] for seen in ranks] == [pytest.approx([4, -2])] * 2


def test_ddp_takes_a_model_with_no_local_parameter(ranks):
    assert [seen["only remote"] for seen in ranks] == [-3, -3]


def test_independent_ranks_step_and_clip_on_their_own(ranks):
    assert [seen["independent"] for seen in ranks] == [pytest.approx([3, -0.15])] * 2


def test_a_rank_without_gradients_counts_in_the_mean(ranks):
    assert [seen["one idle"] for seen in ranks] == [-0.5, -0.5]


def test_an_overflow_on_one_rank_skips_the_step_and_lowers_the_scale_on_all(ranks):
    assert [seen["scaled"] for seen in ranks] == [[4, -1.5], [4, -1.5]]


def test_a_group_need_not_include_rank_zero(ranks):
    assert ranks[1]["subgroup"] == -1.5
