"""Serves a real model's vocabulary and word embeddings, and checks the answers bit for bit.

    pip install . -r requirements/examples.txt
    python examples/minilm.py

The first run downloads the model from huggingface.co.
"""

import sys
from typing import Any

import numpy as np
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from safetensors.numpy import load_file
from tokenizers import Tokenizer

import tensortable as tt
from tensortable_testing import ServerProcess

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
SENTENCES = [
    "A lookup table turns tokens into ids.",
    "Embeddings are unquestionably the heaviest part!",
    "Crème brûlée in 東京 costs ¥900 🍮",
]


def word_embeddings() -> NDArray[Any]:
    weights = load_file(hf_hub_download(MODEL, "model.safetensors"))
    return weights["embeddings.word_embeddings.weight"]


def load(client: tt.Client) -> None:
    """What one job does, once."""
    vocab = client.create_table("vocab", key_dtype="str", value_dtype="int64", mutable=False)
    vocab.initialize_from_file(hf_hub_download(MODEL, "vocab.txt"))
    client.create_embedding("words", word_embeddings())


def embed(client: tt.Client, tokens: list[list[str]]) -> tuple[NDArray[Any], NDArray[Any]]:
    """What every worker does, with no copy of the model."""
    # Pinned together, the two stay one version even if a new pair is published meanwhile.
    vocab, words = client.pin(client.open_table("vocab"), client.open_embedding("words"))
    with vocab, words:
        ids = vocab.find(tokens, default=vocab.find("[UNK]"))
        return ids, words.lookup(ids)


def check(client: tt.Client, what: str, tokens: list[list[str]], expected: list[list[int]]) -> None:
    ids, rows = embed(client, tokens)
    if ids.tolist() != expected:
        sys.exit(f"{what}: the ids differ from the tokenizer's")
    own = word_embeddings()[np.array(expected)]
    if (rows.dtype, rows.shape, rows.tobytes()) != (own.dtype, own.shape, own.tobytes()):
        sys.exit(f"{what}: the rows differ from the model's")
    print(f"{what}: ids {ids.shape} and rows {rows.shape} equal the model's, bit for bit")


def main() -> None:
    tokenizer = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json")).compile()
    # The model's tokenizer pads every sentence to one length.
    tokens = [tokenizer.tokenize(sentence) for sentence in SENTENCES]
    ids = [encoding.ids for encoding in tokenizer.encode_batch(SENTENCES)]
    everything = tokenizer.get_vocab()

    with ServerProcess() as server:
        with tt.connect(server.address, container="minilm") as loader:
            load(loader)
        with tt.connect(server.address, container="minilm") as worker:
            check(worker, "A batch", tokens, ids)
            check(worker, "Every token", [list(everything)], [list(everything.values())])
            check(worker, "An unknown token", [["no such token"]], [[everything["[UNK]"]]])


if __name__ == "__main__":
    main()
