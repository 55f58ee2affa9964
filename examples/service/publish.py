"""Loads a model's vocabulary and word embeddings, and switches the running service to them.

    pip install huggingface_hub
    python publish.py [MODEL]

The first run downloads the model from huggingface.co.
"""

import sys

import tensortable as tt

MINILM = "sentence-transformers/all-MiniLM-L6-v2"


def publish(client: tt.Client, model: str = MINILM) -> None:
    from huggingface_hub import hf_hub_download

    tokens, weights = (hf_hub_download(model, file) for file in ("vocab.txt", "model.safetensors"))
    # With no names, the service cannot see them while they load.
    with (
        client.load_table(None, tokens) as vocab,
        client.load_embedding(None, weights, tensor="embeddings.word_embeddings.weight") as words,
    ):
        client.publish({"vocab": vocab, "words": words})


if __name__ == "__main__":
    with tt.connect() as connected:
        publish(connected, *sys.argv[1:])
