"""The client for asyncio: the same calls and arguments, awaitable.

async with tt.aio.connect("127.0.0.1:7433") as client:
    users = await client.open_table("users")
    await users.find([9, 8], default=0)
"""

from tensortable.aio._changes import Changes
from tensortable.aio._client import Batch, Client, ParallelLoad, connect
from tensortable.aio._handles import (
    Embedding,
    EmbeddingMirror,
    Handle,
    Table,
    TableMirror,
    TensorMap,
)
from tensortable.aio._releases import Release

__all__ = [
    "Batch",
    "Changes",
    "Client",
    "Embedding",
    "EmbeddingMirror",
    "Handle",
    "ParallelLoad",
    "Release",
    "Table",
    "TableMirror",
    "TensorMap",
    "connect",
]
