"""The TensorTable server, as an object in your own process."""

from tensortable_server.cluster.options import Cluster
from tensortable_server.server import Server

__all__ = ["Cluster", "Server"]
