"""Embeddings for torch whose rows, and optimizer, are on the server. See docs/training.md.

users = RemoteEmbedding(client.open_table("users"))
optimizer = RemoteOptimizer(users)
users(ids).sum().backward()
optimizer.step()
"""

from tensortable.adapters import Ragged, needing_extra

with needing_extra("torch"):
    from tensortable.torch._checkpoints import load, save
    from tensortable.torch._collection import Jagged, RemoteEmbeddingBagCollection
    from tensortable.torch._columns import to_tensors
    from tensortable.torch._fetching import fetch, prefetch
    from tensortable.torch._modules import RemoteEmbedding, RemoteEmbeddingBag
    from tensortable.torch._optimizer import RemoteOptimizer
    from tensortable.torch._placeholder import local_parameters
    from tensortable.torch._reads import Fetched
    from tensortable.torch._stepping import step, zero_grad

__all__ = [
    "Fetched",
    "Jagged",
    "Ragged",
    "RemoteEmbedding",
    "RemoteEmbeddingBag",
    "RemoteEmbeddingBagCollection",
    "RemoteOptimizer",
    "fetch",
    "load",
    "local_parameters",
    "prefetch",
    "save",
    "step",
    "to_tensors",
    "zero_grad",
]
