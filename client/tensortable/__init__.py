"""The TensorTable client: lookup tables, embeddings and TensorMaps on a server.

import tensortable as tt

with tt.connect("127.0.0.1:7433") as client:
    users = client.create_table("users", key_dtype="int64", value_dtype="float32")
    users.insert([7, 9], [0.5, 1.5])
    users.find([9, 8], default=0)
"""

from tensortable import aio
from tensortable._batch import Batch
from tensortable._client import Client, connect
from tensortable._handles.embedding import Embedding
from tensortable._handles.handle import Handle
from tensortable._handles.table import Table
from tensortable._handles.tensor_map import TensorMap
from tensortable._mirrors.embedding import EmbeddingMirror
from tensortable._mirrors.table import TableMirror
from tensortable._transport.endpoint import Tls
from tensortable._values import Holder, OovBuckets, ResourceInfo
from tensortable_core.errors import (
    AlreadyExistsError,
    DataLossError,
    DeadlineExceededError,
    FailedPreconditionError,
    InvalidArgumentError,
    NotFoundError,
    PermissionDeniedError,
    ResourceExhaustedError,
    TensorTableError,
    UnauthenticatedError,
    UnavailableError,
)

__version__ = "0.1.0"

__all__ = [
    "AlreadyExistsError",
    "Batch",
    "Client",
    "DataLossError",
    "DeadlineExceededError",
    "Embedding",
    "EmbeddingMirror",
    "FailedPreconditionError",
    "Handle",
    "Holder",
    "InvalidArgumentError",
    "NotFoundError",
    "OovBuckets",
    "PermissionDeniedError",
    "ResourceExhaustedError",
    "ResourceInfo",
    "Table",
    "TableMirror",
    "TensorMap",
    "TensorTableError",
    "Tls",
    "UnauthenticatedError",
    "UnavailableError",
    "aio",
    "connect",
]
