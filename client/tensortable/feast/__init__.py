"""Feast's online store on TensorTable. Name it in feature_store.yaml:

online_store:
  type: tensortable.feast.TensorTableOnlineStore
  address: 127.0.0.1:7433
batch_engine: tensortable.feast.TensorTableEngine
"""

from tensortable.adapters import needing_extra

with needing_extra("feast"):
    import feast  # noqa: F401

from tensortable.feast._engine import TensorTableEngine, TensorTableEngineConfig
from tensortable.feast._store import TensorTableOnlineStore, TensorTableOnlineStoreConfig

__all__ = [
    "TensorTableEngine",
    "TensorTableEngineConfig",
    "TensorTableOnlineStore",
    "TensorTableOnlineStoreConfig",
]
