"""What plain gRPC and the tunnel both put in front of the routes."""

from dataclasses import dataclass

from tensortable_server.access.keyring import Keyring
from tensortable_server.memory import MemoryBudget
from tensortable_server.monitoring.calls import CallCounts
from tensortable_server.transport.admission import Admission


@dataclass(frozen=True, slots=True)
class Door:
    admission: Admission
    budget: MemoryBudget
    # None on a server without tokens.
    keyring: Keyring | None
    # None on a server without metrics.
    counts: CallCounts | None
