from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import httpx2
import numpy as np
import pytest
from publish import MINILM, publish

import tensortable as tt
from tensortable_testing import ServerProcess

# The versions number their words differently, so a mix of them gives an answer that neither does.
OLD = {"[PAD]": [9, 9], "hot": [1, 0], "tea": [3, 2], "milk": [5, 5]}
NEW = {"[PAD]": [9, 9], "milk": [50, 50], "hot": [10, 0], "tea": [30, 20]}


def publish_small(client: tt.Client, model: dict[str, list[int]]) -> None:
    with (
        client.create_table(key_dtype="str", value_dtype="int64", mutable=False) as vocab,
        client.create_embedding(None, np.array(list(model.values()), np.float32)) as words,
    ):
        vocab.initialize(list(model), np.arange(len(model)))
        client.publish({"vocab": vocab, "words": words})


def embed(service: httpx2.Client, *sentences: str) -> Any:
    answer = service.post("/embed", json={"sentences": sentences}).raise_for_status()
    return np.frombuffer(answer.content, "<f4").reshape(len(sentences), -1).tolist()


@pytest.fixture
def service(
    tensortable_client: tt.Client, start_service: Callable[[], httpx2.Client]
) -> httpx2.Client:
    publish_small(tensortable_client, OLD)
    return start_service()


def test_a_sentence_is_the_mean_of_its_known_words(service: httpx2.Client) -> None:
    assert embed(service, "Hot tea!", "cold milk", "juice") == [[2, 1], [5, 5], [0, 0]]
    assert embed(service, "") == [[0, 0]]


def test_no_answer_mixes_two_versions(
    service: httpx2.Client, tensortable_client: tt.Client
) -> None:
    def switch_back_and_forth() -> None:
        for model in [NEW, OLD] * 10 + [NEW]:
            publish_small(tensortable_client, model)

    with ThreadPoolExecutor(1) as background:
        switching = background.submit(switch_back_and_forth)
        while not switching.done():
            assert embed(service, "hot tea") in ([[2, 1]], [[20, 10]])
        switching.result()
    assert embed(service, "hot tea") == [[20, 10]]


def test_a_request_waits_through_a_crash_of_the_server(
    service: httpx2.Client, tensortable_server: ServerProcess
) -> None:
    tensortable_server.kill()
    with ThreadPoolExecutor(1) as background:
        answer = background.submit(embed, service, "hot tea")
        tensortable_server.start()
        assert answer.result() == [[2, 1]]


@pytest.mark.model
def test_minilm_is_served_through_a_switch_and_a_crash(
    service: httpx2.Client, tensortable_client: tt.Client, tensortable_server: ServerProcess
) -> None:
    download = pytest.importorskip("huggingface_hub").hf_hub_download
    load_file = pytest.importorskip("safetensors.numpy").load_file
    rows = load_file(download(MINILM, "model.safetensors"))["embeddings.word_embeddings.weight"]
    tokens = Path(download(MINILM, "vocab.txt")).read_text("utf-8").split("\n")
    expected = rows[[tokens.index(token) for token in ("hot", "tea", ",", "please")]].mean(axis=0)

    publish(tensortable_client)
    before = embed(service, "Hot tea, please")
    np.testing.assert_allclose(before, [expected], atol=1e-7)
    tensortable_server.kill()
    tensortable_server.start()
    assert embed(service, "Hot tea, please") == before
