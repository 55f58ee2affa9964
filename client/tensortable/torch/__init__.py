"""Embeddings for torch whose rows, and optimizer, are on the server. See docs/training.md.

users = RemoteEmbedding(client.open_table("users"))
users(ids).sum().backward()
step(users)
"""

from tensortable.adapters import Ragged, needing_extra

with needing_extra("torch"):
    from tensortable.torch._columns import to_tensors
    from tensortable.torch._fetching import fetch, prefetch
    from tensortable.torch._modules import Fetched, RemoteEmbedding, RemoteEmbeddingBag
    from tensortable.torch._stepping import step, zero_grad

__all__ = [
    "Fetched",
    "Ragged",
    "RemoteEmbedding",
    "RemoteEmbeddingBag",
    "fetch",
    "prefetch",
    "step",
    "to_tensors",
    "zero_grad",
]
