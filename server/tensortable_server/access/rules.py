"""The access table: what each method needs of a token. A method that is not here is refused.

A rule gives, for each field of the request that leads to a container, the level needed there.
Leases and pins have no level, but must be the token's own.
"""

from collections.abc import Mapping
from typing import Any, TypeAlias

from tensortable_core.wire import methods as m
from tensortable_server.access.tokens import Level

Rule: TypeAlias = Mapping[str, Level | None]

_READ, _WRITE, _ADMIN, _OWN = Level.READ, Level.WRITE, Level.ADMIN, None
# In place of a field: the level is needed on all containers.
EVERYWHERE = "*"

RULES: dict[m.Method[Any, Any], Rule] = {
    m.CREATE: {"destination": _WRITE},
    m.DESCRIBE: {"resource": _READ},
    m.LIST_RESOURCES: {"container": _READ},
    # The guard cuts the answer down to what the token may read.
    m.LIST_CONTAINERS: {},
    m.DELETE: {"container": _WRITE},
    m.RESET: {"container": _ADMIN},
    m.PUBLISH: {"container": _WRITE, "names": _READ},
    m.GRANT: {},
    m.RENEW: {"lease": _OWN},
    m.REVOKE: {"lease": _OWN},
    m.ADD_PINS: {"resources": _READ, "pins": _OWN},
    m.REMOVE_PINS: {"pins": _OWN},
    m.FIND: {"table": _READ},
    m.STREAM_FIND: {"table": _READ},
    m.CONTAINS: {"table": _READ},
    m.STREAM_CONTAINS: {"table": _READ},
    m.INSERT: {"table": _WRITE},
    m.INSERT_ABSENT: {"table": _WRITE},
    m.ADD_FIELDS: {"table": _WRITE},
    m.SET_INITIALIZER: {"table": _WRITE},
    m.REMOVE: {"table": _WRITE},
    m.ASSIGN: {"table": _WRITE},
    m.INITIALIZE: {"table": _WRITE},
    m.CREATE_TABLE: {"destination": _WRITE},
    m.OPEN_LOAD: {"destination": _WRITE},
    m.WRITE_PART: {"table": _WRITE},
    m.COMMIT_LOAD: {"load": _WRITE, "destination": _WRITE},
    m.CREATE_EMBEDDING: {"destination": _WRITE},
    m.EMBEDDING_LOOKUP: {"embedding": _READ},
    m.STREAM_EMBEDDING_LOOKUP: {"embedding": _READ},
    m.UPDATE: {"embedding": _WRITE},
    m.POOL: {"resource": _READ},
    m.STREAM_POOL: {"resource": _READ},
    m.SCAN: {"resource": _READ},
    m.CHANGES: {"resource": _READ},
    m.NEXT_CHANGES: {"resource": _READ},
    m.TOP_K: {"resource": _READ},
    m.ADD: {"resource": _WRITE},
    m.APPLY_GRADIENTS: {"resource": _WRITE},
    m.CONFIGURE: {"resource": _WRITE},
    m.COPY: {"resource": _READ, "destination": _WRITE},
    m.RESTORE: {"resource": _WRITE},
    m.OPEN_INSTANT: {"resources": _READ},
    # A reader must not be able to hold up writers.
    m.PAUSE_STEPS: {"resources": _WRITE},
    m.COUNT_STEPS: {"resources": _WRITE},
    m.RAISE_STEPS: {"resources": _WRITE},
    # A writer needs these steps for an assign, so Reshard gives it nothing more.
    m.RESHARD: {"resource": _WRITE},
    m.TRANSFER: {"resource": _WRITE},
    m.FENCE: {"resource": _WRITE},
    m.READ_FENCED: {"resource": _WRITE},
    m.SWAP: {"resource": _WRITE, "successor": _WRITE},
    m.LIST_HANDOVERS: {"resource": _WRITE},
    m.INSERT_ENTRY: {"map": _WRITE},
    m.LOOKUP_ENTRY: {"map": _READ},
    m.ERASE_ENTRY: {"map": _WRITE},
    m.HAS_ENTRY: {"map": _READ},
    m.INSERT_ENTRIES: {"map": _WRITE},
    m.LOOKUP_ENTRIES: {"map": _READ},
    m.ERASE_ENTRIES: {"map": _WRITE},
    m.LIST_ENTRIES: {"map": _READ},
    m.STACK_KEYS: {"map": _READ},
    m.COPY_MAP: {"map": _READ, "destination": _WRITE},
    m.ADD_MAPS: {"map": _READ, "other": _READ, "destination": _WRITE},
    m.ENCODE_MAP: {"map": _READ},
    m.DECODE_MAP: {"destination": _WRITE},
    # Each step is checked as the method that it stands for.
    m.RUN_BATCH: {},
    m.RUN_WRITE_BATCH: {},
    # With no container, on all of them: a backup must never be quietly partial.
    m.BACKUP: {"container": _ADMIN},
    m.LIST_KEPT: {EVERYWHERE: _READ},
    m.READ_KEPT: {EVERYWHERE: _ADMIN},
    m.DISCARD_KEPT: {EVERYWHERE: _ADMIN},
    m.RESOLVE: {"resources": _READ},
    m.RESOLVE_WRITE: {"resources": _WRITE},
    m.LIST_LAYOUTS: {"container": _READ},
    m.ALLOCATE: {"destination": _WRITE},
    m.COMMIT: {"resource": _WRITE, "destination": _WRITE, "table": _WRITE},
    m.GET_NAMES: {EVERYWHERE: _READ},
    m.CLUSTER_STATUS: {EVERYWHERE: _READ},
    m.DRAIN: {EVERYWHERE: _ADMIN},
    m.REBALANCE: {EVERYWHERE: _ADMIN},
    m.SET_REPLICAS: {"resource": _WRITE},
    m.ACCEPT_LOSS: {EVERYWHERE: _ADMIN},
    # These can overwrite any shard, forge any writer's receipts, and depose a primary.
    m.HEARTBEAT: {EVERYWHERE: _ADMIN},
    m.REPLICATE: {EVERYWHERE: _ADMIN},
    m.REPLICATE_IN_PARTS: {EVERYWHERE: _ADMIN},
}
