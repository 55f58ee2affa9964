"""The workloads, in the order that they run."""

from collections.abc import Callable

from benchmarks.run import Run
from benchmarks.workloads import (
    cluster,
    columns,
    durability,
    feature_store,
    feed,
    growth,
    interference,
    live,
    loading,
    maps,
    overhead,
    reads,
    recommender,
    service,
    training,
)

WORKLOADS: dict[str, Callable[[Run], None]] = {
    "find": reads.find,
    "forms": reads.forms,
    "lookup": reads.lookup,
    "strings": reads.strings,
    "batch": reads.batch,
    "pool": reads.pool,
    "overhead": overhead.overhead,
    "train": training.train,
    "bpr": recommender.bpr,
    "sizes": recommender.sizes,
    "top-k": recommender.top_k,
    "load": loading.load,
    "columns": columns.columns,
    "maps": maps.maps,
    "feast": feature_store.feast,
    "service": service.service,
    "memory": growth.memory,
    "scaling": growth.scaling,
    "clients": growth.clients,
    "cluster": cluster.cluster,
    "insert": durability.insert,
    "writers": durability.writers,
    "feed": feed.feed,
    "interference": interference.interference,
    "stalls": interference.stalls,
    "live": live.live,
    "disk": durability.disk,
    "restart": durability.restart,
}
