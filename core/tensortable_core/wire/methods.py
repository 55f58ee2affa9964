"""Every call of the protocol, with its message types."""

from typing import Any, Generic, TypeVar

from google.protobuf.message import Message

from tensortable_core.proto import backups_pb2 as backups
from tensortable_core.proto import batches_pb2 as batches
from tensortable_core.proto import catalog_pb2 as catalog
from tensortable_core.proto import changes_pb2 as changes
from tensortable_core.proto import cluster_pb2 as cluster
from tensortable_core.proto import embeddings_pb2 as embeddings
from tensortable_core.proto import instants_pb2 as instants
from tensortable_core.proto import kept_shards_pb2 as kept
from tensortable_core.proto import leases_pb2 as leases
from tensortable_core.proto import loads_pb2 as loads
from tensortable_core.proto import replication_pb2 as replication
from tensortable_core.proto import resharding_pb2 as resharding
from tensortable_core.proto import rows_pb2 as rows
from tensortable_core.proto import tables_pb2 as tables
from tensortable_core.proto import tensor_maps_pb2 as maps
from tensortable_core.proto.resource_pb2 import Description, Done, Ref

Request = TypeVar("Request", bound=Message)
Response = TypeVar("Response", bound=Message)

PACKAGE = "tensortable.v1"
TUNNEL_SERVICE = f"{PACKAGE}.Tunnel"
TUNNEL_METHOD = "Exchange"
# In the initial metadata of a tunnel to a cluster's node.
NODE_METADATA_KEY = "tensortable-node"
# A client asks for the direct transport with the first, and gets a DirectOffer under the second.
DIRECT_METADATA_KEY = "tensortable-direct"
OFFER_METADATA_KEY = "tensortable-direct-bin"


class Method(Generic[Request, Response]):
    """One RPC: its path, and the types of its request and response."""

    def __init__(self, name: str, request: type[Request], response: type[Response]) -> None:
        self.service, self.name = f"{PACKAGE}.{name}".split("/")
        self.path = f"/{self.service}/{self.name}"
        self.request = request
        self.response = response
        self.is_write = "write_id" in request.DESCRIPTOR.fields_by_name
        self.ref_fields = [
            field.name
            for field in request.DESCRIPTOR.fields
            if field.message_type is Ref.DESCRIPTOR
        ]

    def ref_in(self, request: Request) -> Ref:
        """The Ref in a request that is about one resource."""
        ref: Ref = getattr(request, self.ref_fields[0])
        return ref


CREATE = Method("Catalog/Create", catalog.CreateRequest, Description)
DESCRIBE = Method("Catalog/Describe", catalog.DescribeRequest, Description)
LIST_RESOURCES = Method(
    "Catalog/ListResources", catalog.ListResourcesRequest, catalog.ListResourcesResponse
)
LIST_CONTAINERS = Method(
    "Catalog/ListContainers", catalog.ListContainersRequest, catalog.ListContainersResponse
)
DELETE = Method("Catalog/Delete", catalog.DeleteRequest, Done)
RESET = Method("Catalog/Reset", catalog.ResetRequest, Done)
PUBLISH = Method("Catalog/Publish", catalog.PublishRequest, Done)

GRANT = Method("Leases/Grant", leases.GrantRequest, leases.Lease)
RENEW = Method("Leases/Renew", leases.LeaseRequest, leases.Lease)
REVOKE = Method("Leases/Revoke", leases.LeaseRequest, Done)
ADD_PINS = Method("Leases/AddPins", leases.AddPinsRequest, leases.AddPinsResponse)
REMOVE_PINS = Method("Leases/RemovePins", leases.RemovePinsRequest, Done)

FIND = Method("Tables/Find", tables.FindRequest, tables.FindResponse)
STREAM_FIND = Method("Tables/StreamFind", tables.FindRequest, tables.FindResponse)
CONTAINS = Method("Tables/Contains", tables.ContainsRequest, tables.ContainsResponse)
STREAM_CONTAINS = Method("Tables/StreamContains", tables.ContainsRequest, tables.ContainsResponse)
INSERT = Method("Tables/Insert", tables.InsertRequest, Done)
INSERT_ABSENT = Method("Tables/InsertAbsent", tables.InsertRequest, tables.Stored)
ADD_FIELDS = Method("Tables/AddFields", tables.AddFieldsRequest, Done)
SET_INITIALIZER = Method("Tables/SetInitializer", tables.SetInitializerRequest, Done)
REMOVE = Method("Tables/Remove", tables.RemoveRequest, Done)
ASSIGN = Method("Tables/Assign", tables.FillRequest, Done)
INITIALIZE = Method("Tables/Initialize", tables.FillRequest, Done)
CREATE_TABLE = Method("Tables/CreateTable", tables.CreateTableRequest, Description)

OPEN_LOAD = Method("Loads/OpenLoad", loads.OpenLoadRequest, Description)
WRITE_PART = Method("Loads/WritePart", tables.FillRequest, Done)
COMMIT_LOAD = Method("Loads/CommitLoad", loads.CommitLoadRequest, Description)

CREATE_EMBEDDING = Method(
    "Embeddings/CreateEmbedding", embeddings.CreateEmbeddingRequest, Description
)
_LOOKUP = (embeddings.EmbeddingLookupRequest, embeddings.EmbeddingLookupResponse)
EMBEDDING_LOOKUP = Method("Embeddings/EmbeddingLookup", *_LOOKUP)
STREAM_EMBEDDING_LOOKUP = Method("Embeddings/StreamEmbeddingLookup", *_LOOKUP)
UPDATE = Method("Embeddings/Update", embeddings.UpdateRequest, Done)

POOL = Method("Rows/Pool", rows.PoolRequest, rows.PoolResponse)
STREAM_POOL = Method("Rows/StreamPool", rows.PoolRequest, rows.PoolResponse)
SCAN = Method("Rows/Scan", rows.ScanRequest, rows.ScanResponse)
TOP_K = Method("Rows/TopK", rows.TopKRequest, rows.TopKResponse)
ADD = Method("Rows/Add", rows.AddRequest, Done)
APPLY_GRADIENTS = Method("Rows/ApplyGradients", rows.ApplyGradientsRequest, Done)
CONFIGURE = Method("Rows/Configure", rows.ConfigureRequest, Done)
COPY = Method("Rows/Copy", rows.CopyRequest, Description)
RESTORE = Method("Rows/Restore", rows.RestoreRequest, Done)

CHANGES = Method("Feeds/Changes", changes.ChangesRequest, changes.ChangesResponse)
NEXT_CHANGES = Method("Feeds/NextChanges", changes.ChangesRequest, changes.ChangesResponse)

OPEN_INSTANT = Method("Instants/OpenInstant", instants.InstantRequest, instants.InstantResponse)
PAUSE_STEPS = Method("Instants/PauseSteps", instants.InstantRequest, instants.TakenSteps)
COUNT_STEPS = Method("Instants/CountSteps", instants.InstantRequest, instants.InstantResponse)
RAISE_STEPS = Method("Instants/RaiseSteps", instants.InstantRequest, Done)

INSERT_ENTRY = Method("TensorMaps/InsertEntry", maps.InsertEntryRequest, maps.InsertEntryResponse)
LOOKUP_ENTRY = Method("TensorMaps/LookupEntry", maps.EntryRequest, maps.TensorResponse)
ERASE_ENTRY = Method("TensorMaps/EraseEntry", maps.EraseEntryRequest, Done)
HAS_ENTRY = Method("TensorMaps/HasEntry", maps.EntryRequest, maps.HasEntryResponse)
INSERT_ENTRIES = Method("TensorMaps/InsertEntries", maps.InsertEntriesRequest, tables.Stored)
LOOKUP_ENTRIES = Method(
    "TensorMaps/LookupEntries", maps.LookupEntriesRequest, maps.LookupEntriesResponse
)
ERASE_ENTRIES = Method("TensorMaps/EraseEntries", maps.EraseEntriesRequest, Done)
LIST_ENTRIES = Method("TensorMaps/ListEntries", maps.ListEntriesRequest, maps.Entries)
STACK_KEYS = Method("TensorMaps/StackKeys", maps.StackKeysRequest, maps.TensorResponse)
COPY_MAP = Method("TensorMaps/CopyMap", maps.CopyMapRequest, Description)
ADD_MAPS = Method("TensorMaps/AddMaps", maps.AddMapsRequest, Description)
ENCODE_MAP = Method("TensorMaps/EncodeMap", maps.EncodeMapRequest, maps.TensorResponse)
DECODE_MAP = Method("TensorMaps/DecodeMap", maps.DecodeMapRequest, Description)

RUN_BATCH = Method("Batches/RunBatch", batches.BatchRequest, batches.BatchResponse)
RUN_WRITE_BATCH = Method("Batches/RunWriteBatch", batches.WriteBatchRequest, batches.BatchResponse)
BACKUP = Method("Backups/Backup", backups.BackupRequest, backups.BackupResponse)

RESOLVE = Method("Cluster/Resolve", cluster.ResolveRequest, cluster.Layouts)
RESOLVE_WRITE = Method("Cluster/ResolveWrite", cluster.ResolveWriteRequest, cluster.WriteTargets)
LIST_LAYOUTS = Method("Cluster/List", cluster.ListRequest, cluster.Layouts)
ALLOCATE = Method("Cluster/Allocate", cluster.AllocateRequest, cluster.Layouts)
COMMIT = Method("Cluster/Commit", cluster.CommitRequest, cluster.Layouts)
GET_NAMES = Method("Cluster/GetNames", cluster.NamesRequest, cluster.Names)
CLUSTER_STATUS = Method("Cluster/Status", cluster.StatusRequest, cluster.ClusterStatus)
DRAIN = Method("Cluster/Drain", cluster.DrainRequest, cluster.ClusterStatus)
REBALANCE = Method("Cluster/Rebalance", cluster.RebalanceRequest, cluster.ClusterStatus)
SET_REPLICAS = Method("Cluster/SetReplicas", cluster.SetReplicasRequest, cluster.Layouts)
ACCEPT_LOSS = Method("Cluster/AcceptLoss", cluster.AcceptLossRequest, cluster.Layouts)

HEARTBEAT = Method(
    "Replication/Heartbeat", replication.HeartbeatRequest, replication.HeartbeatResponse
)
REPLICATE = Method(
    "Replication/Replicate", replication.ReplicateRequest, replication.ReplicateResponse
)
REPLICATE_IN_PARTS = Method(
    "Replication/ReplicateInParts", replication.ReplicateRequest, replication.ReplicateResponse
)

RESHARD = Method("Resharding/Reshard", resharding.ReshardRequest, Description)
TRANSFER = Method("Resharding/Transfer", resharding.TransferRequest, Done)
FENCE = Method("Resharding/Fence", resharding.FenceRequest, cluster.Layouts)
READ_FENCED = Method("Resharding/ReadFenced", changes.ChangesRequest, changes.ChangesResponse)
SWAP = Method("Resharding/Swap", resharding.SwapRequest, cluster.Layouts)
LIST_HANDOVERS = Method(
    "Resharding/ListHandovers", resharding.HandoversRequest, resharding.Handovers
)

LIST_KEPT = Method("KeptShards/ListKept", kept.KeptRequest, kept.KeptList)
READ_KEPT = Method("KeptShards/ReadKept", kept.ReadKeptRequest, rows.ScanResponse)
DISCARD_KEPT = Method("KeptShards/DiscardKept", kept.KeptRequest, kept.KeptList)

# The call that each field of a batch's Step stands for.
STEPS: dict[str, Method[Any, Any]] = {
    "find": STREAM_FIND,
    "lookup": STREAM_EMBEDDING_LOOKUP,
    "pool": STREAM_POOL,
    "apply_gradients": APPLY_GRADIENTS,
}
STEP_FIELDS = {method: field for field, method in STEPS.items()}
