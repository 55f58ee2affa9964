"""Servers and clusters in processes of their own, for tests and examples.

The pytest plugin is `tensortable_testing.plugin`. pytest imports it on every run, so this package
imports the client and the server only when they are used.
"""

from tensortable_testing._cluster import EtcdProcess, LocalCluster
from tensortable_testing._server import ServerProcess

__all__ = ["EtcdProcess", "LocalCluster", "ServerProcess"]
