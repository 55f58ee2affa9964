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
from tensortable._handles.changes import Change, Changes
from tensortable._handles.embedding import Embedding
from tensortable._handles.handle import Handle
from tensortable._handles.table import Table
from tensortable._handles.tensor_map import TensorMap
from tensortable._mirrors.mirror import EmbeddingMirror, TableMirror
from tensortable._operations.previous import Previous
from tensortable._parallel_load import ParallelLoad
from tensortable._releases import Release
from tensortable._transport.tls import Tls
from tensortable._values import Holder, LoadPart, OovBuckets, ResourceInfo, TransportInfo
from tensortable_core.errors import (
    AlreadyExistsError,
    DataLossError,
    DeadlineExceededError,
    FailedPreconditionError,
    InvalidArgumentError,
    NotFoundError,
    PermissionDeniedError,
    Reason,
    ResourceExhaustedError,
    TensorTableError,
    UnauthenticatedError,
    UnavailableError,
)
from tensortable_core.initializers import Normal, Uniform, Zeros
from tensortable_core.optimizers import Adagrad, Adam, Ftrl, RowwiseAdagrad, Sgd

__version__ = "0.1.0"

__all__ = [
    "Adagrad",
    "Adam",
    "AlreadyExistsError",
    "Batch",
    "Change",
    "Changes",
    "Client",
    "DataLossError",
    "DeadlineExceededError",
    "Embedding",
    "EmbeddingMirror",
    "FailedPreconditionError",
    "Ftrl",
    "Handle",
    "Holder",
    "InvalidArgumentError",
    "LoadPart",
    "Normal",
    "NotFoundError",
    "OovBuckets",
    "ParallelLoad",
    "PermissionDeniedError",
    "Previous",
    "Reason",
    "Release",
    "ResourceExhaustedError",
    "ResourceInfo",
    "RowwiseAdagrad",
    "Sgd",
    "Table",
    "TableMirror",
    "TensorMap",
    "TensorTableError",
    "Tls",
    "TransportInfo",
    "UnauthenticatedError",
    "UnavailableError",
    "Uniform",
    "Zeros",
    "aio",
    "connect",
]
