"""Steps with a process group: two gloo ranks under DistributedDataParallel."""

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

STEPS = 50
WORDS = np.array(["", "a\0", *"abcdéfgh"], object)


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
        ttt.step(model, group=group)
        dense.step()
        dense.zero_grad()


def learned(model):
    parts = (model.users.resource.find(range(20)), model.words.resource.find(WORDS))
    return np.concatenate([*parts, model.head.weight.detach()]).tolist()


def outcome(model, group):
    try:
        ttt.step(model, group=group)
    except tt.TensorTableError as error:
        return [type(error).__name__, error.reason, str(error)]
    return None


def rank_main(rank, address, container, folder):
    dist, patience = torch.distributed, datetime.timedelta(seconds=PATIENCE)
    dist.init_process_group("gloo", f"file://{folder}/meeting", patience, 2, rank)
    client, world = tt.connect(address, container=container), dist.group.WORLD
    model = Model(client)
    train(torch.nn.parallel.DistributedDataParallel(model), slice(rank, None, 2), world)
    seen = {"learned": learned(model), "steps": model.users.resource.info().steps}

    def rows(name):
        options = {"initializer": tt.Zeros(), "optimizer": tt.Sgd(1)}
        return client.create_table(name, key_dtype="int64", value_dtype="float32", **options)

    module = ttt.RemoteEmbedding(rows("plain"))
    (module([1]) * (torch.nan if rank else 1)).sum().backward()
    seen["nan"] = outcome(module, world)
    seen["private"] = outcome(ttt.RemoteEmbedding(rows(None)), world)
    seen["fewer"] = outcome(torch.nn.ModuleList([module] * rank), world)
    if rank:
        module([1]).sum().backward()
    ttt.step(module, group=world)
    seen["one idle"] = module([1]).item()
    scaled, scaler = ttt.RemoteEmbedding(rows("scaled")), torch.amp.GradScaler("cpu", 8.0)
    for factor in (torch.inf if rank else 1, 1 + rank):
        scaler.scale(scaled([1]).sum() * factor).backward()
        ttt.step(scaled, group=world, scaler=scaler)
        scaler.update()
    seen["scaled"] = [scaler.get_scale(), scaled([1]).item()]
    second_alone = dist.new_group([1])
    if rank:
        module([1]).sum().backward()
        ttt.step(module, group=second_alone)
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
    ("case", "words"), [("nan", "nan"), ("private", "rank 1 trains"), ("fewer", "rank 1 has 1")]
)
def test_an_error_reaches_every_rank(ranks, case, words):
    first, second = (seen[case] for seen in ranks)
    assert first[:2] == second[:2]
    assert first[0] == "InvalidArgumentError"
    assert words in first[2].lower()
    assert second[2].endswith(first[2])


def test_a_rank_without_gradients_counts_in_the_mean(ranks):
    assert [seen["one idle"] for seen in ranks] == [-0.5, -0.5]


def test_an_overflow_on_one_rank_skips_the_step_and_lowers_the_scale_on_all(ranks):
    assert [seen["scaled"] for seen in ranks] == [[4, -1.5], [4, -1.5]]


def test_a_group_need_not_include_rank_zero(ranks):
    assert ranks[1]["subgroup"] == -1.5
