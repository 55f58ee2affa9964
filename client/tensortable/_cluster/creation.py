"""Making tables and embeddings: empty, from an upload, or as a copy."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from copy import deepcopy
from functools import partial
from typing import Any

from tensortable._cluster.allocation import Allocator, sharding_of
from tensortable._cluster.cluster import Attempt, Cluster
from tensortable._cluster.descriptions import counted, summed
from tensortable._cluster.resolver import ShardMap
from tensortable._cluster.resumption import Responses
from tensortable._cluster.scans import open_scan
from tensortable._cluster.uploads import distribute
from tensortable._errors import about
from tensortable._transport import uploads
from tensortable._transport.calls import Call, only_response
from tensortable._transport.deadlines import Deadline
from tensortable._transport.scans import scanned_arrays
from tensortable_core import shared_errors
from tensortable_core.arrays import Array
from tensortable_core.errors import AlreadyExistsError, Reason, TensorTableError
from tensortable_core.kernels.copies import ALL_IDS, as_copied
from tensortable_core.matching import check_matches, differences
from tensortable_core.proto.resource_pb2 import Description, Destination
from tensortable_core.proto.rows_pb2 import CopyRequest, ScanRequest
from tensortable_core.proto.tables_pb2 import CreateTableRequest
from tensortable_core.proto.training_pb2 import Progress
from tensortable_core.sharding import Sharding
from tensortable_core.spec import Kind, Spec
from tensortable_core.wire import methods
from tensortable_core.wire.codec import Packet
from tensortable_core.wire.settings import progress_from_message, settings_from_message
from tensortable_core.wire.specs import spec_from_message, spec_of_copy, uploaded_matrix_spec


def create(cluster: Cluster, call: Call[Any], deadline: Deadline) -> Packet[Description]:
    """Finds the resource that has the name, or makes an empty one."""
    allocator, request = Allocator(cluster, deadline), call.first_request
    destination, spec = request.head.destination, spec_from_message(request.head.spec)
    sharding = sharding_of(destination)
    sharding.check(spec)
    found = allocator.occupant(destination)
    if found is None:
        fill = allocator.on_each_shard(methods.CREATE, [request] * sharding.shards)
        found, made = allocator.make(destination, spec, sharding, fill if spec.mutable else None)
        if made:
            return Packet(made)
    now = found.spec.settings
    if found.spec.mutable and now != spec.settings:
        now = progress_from_message(cluster.read_at([found], deadline, counted).progress).settings
    has, wanted = found.sharding, sharding.in_place_of(found.sharding)
    counts = {"shards": (has.shards, wanted.shards), "replicas": (has.replicas, wanted.replicas)}
    check_matches(
        destination.container, destination.name, differences(found.spec, now, spec) | counts
    )
    return Packet(found.description)


def _shown(spec: Spec, sharding: Sharding, other: Sharding) -> str:
    return str(spec) if sharding == other else f"{spec}, with {sharding}"


def upload(cluster: Cluster, call: Call[Any], deadline: Deadline) -> Packet[Description]:
    """Makes a table or an embedding of the call's rows."""
    allocator, first = Allocator(cluster, deadline), call.first_request
    head = first.head
    if call.method is methods.CREATE_TABLE:
        spec = spec_from_message(head.spec)
    else:
        spec = uploaded_matrix_spec(first)
    with allocator.sharding_for(head.destination, spec, replace=head.replace) as sharding:
        sharding.check_settings(settings_from_message(head.progress.settings))
        return Packet(_make(allocator, head, spec, sharding, call, shared_errors.no_keys))


def _make(
    allocator: Allocator,
    head: CreateTableRequest | CopyRequest,
    spec: Spec,
    sharding: Sharding,
    rows: Call[Any],
    if_empty: Callable[[], TensorTableError],
) -> Description:
    """Makes a resource of the rows, or accepts a static one with the same name and rows."""
    destination = head.destination
    taken = partial(shared_errors.name_taken, destination.container, destination.name)
    fill = partial(distribute, allocator.cluster, upload=rows, deadline=allocator.deadline)
    while True:
        found = None if head.replace else allocator.occupant(destination)
        if found is None:
            found, made = allocator.make(
                destination, spec, sharding, fill, replace=head.replace, if_empty=if_empty
            )
            if made:
                return made
        sharding = sharding.in_place_of(found.sharding)
        occupant = _shown(found.spec, found.sharding, sharding)
        if (found.spec, found.sharding) != (spec, sharding) or spec.mutable or not found.shards:
            raise taken(occupant, shared_errors.REPLACE)
        try:
            return allocator.cluster.read_at([found], allocator.deadline, partial(_compare, rows))
        except AlreadyExistsError:
            raise taken(occupant, f"its rows differ; {shared_errors.REPLACE}") from None
        except TensorTableError as error:
            if error.reason != Reason.LAYOUT_CHANGED:
                raise


def _compare(rows: Call[Any], attempt: Attempt) -> Description:
    """Raises AlreadyExistsError unless a static resource's shards have just these rows."""
    responses = _upload_to_shards(rows, attempt)
    return summed(attempt.found[0], [[response.head] for response in responses])


def _upload_to_shards(rows: Call[Any], attempt: Attempt) -> list[Packet[Any]]:
    """Sends the rows to one replica of each shard of a resource that exists."""
    (found,) = attempt.found
    nodes = [[attempt.choose(found, shard)] for shard in range(len(found.shards))]
    outcomes = distribute(attempt.cluster, found, rows, attempt.deadline, nodes)
    return attempt.results_of([node_call for (node_call,) in outcomes])


def initialize(cluster: Cluster, call: Call[Any], deadline: Deadline) -> Packet[Any]:
    """Fills a static table, which has no shards until then, or compares it if it is filled."""
    ref, given = call.first_request.head.table, 0

    def prepare(found: list[ShardMap]) -> Callable[[], None]:
        (table,) = found
        with about(table.label):
            table.spec.check_static()
        return partial(send, table)

    def requests(table: ShardMap) -> Iterator[Packet[CreateTableRequest]]:
        nonlocal given
        given = 0
        for request in as_new_table(table, call):
            given += sum(map(len, request.repeated("keys")))
            yield request

    def send(table: ShardMap) -> None:
        rows: Call[Any] = Call(methods.CREATE_TABLE, partial(requests, table), only_response)
        with about(table.label):
            try:
                if not table.shards:
                    fill = partial(distribute, cluster, upload=rows, deadline=deadline)
                    table, made = Allocator(cluster, deadline).make(
                        ref, table.spec, table.sharding, fill, if_empty=shared_errors.no_keys
                    )
                    if made:
                        return
                cluster.read_at([table], deadline, partial(_compare, rows))
            except AlreadyExistsError:
                differ = shared_errors.already_initialized(table.description.size, given)
                raise differ if given else shared_errors.no_keys() from None

    cluster.write([ref], deadline, prepare)
    return Packet(call.method.response())


def as_new_table(
    table: ShardMap, fill: Call[Any], progress: Progress | None = None
) -> Iterator[Packet[CreateTableRequest]]:
    """The requests of an assign or an initialize, as those that create such a table."""
    spec = table.description.spec
    yield Packet(CreateTableRequest(spec=spec, duplicates="DUPLICATES_AGREE", progress=progress))
    for request in fill.requests():
        head = CreateTableRequest(fields=request.head.fields, commit=request.head.commit)
        yield Packet(head, **request.arrays)


def restore(cluster: Cluster, call: Call[Any], deadline: Deadline) -> Packet[Any]:
    """Replaces the contents of every shard. That is safe to repeat, so a failure starts over."""
    head = call.first_request.head

    def job(attempt: Attempt) -> None:
        (found,) = attempt.found
        with about(found.label):
            found.sharding.check_settings(settings_from_message(head.progress.settings))
        _upload_to_shards(call, attempt)

    # A stream to a shard does not check the name, so that is looked up now.
    cluster.resolver.resolve([head.resource], deadline, afresh=True)
    cluster.read([head.resource], deadline, job)
    return Packet(call.method.response())


def copy(cluster: Cluster, call: Call[Any], deadline: Deadline) -> Packet[Description]:
    """Copies a table or an embedding: on its own nodes if it can, or else through this client."""
    allocator, head = Allocator(cluster, deadline), call.first_request.head

    def job(attempt: Attempt) -> Description:
        (source,) = attempt.found
        source.check_has_rows()
        with about(source.label):
            spec = spec_of_copy(source.spec, head)
        request = deepcopy(head)
        request.destination.shards = request.destination.shards or len(source.shards)

        def if_empty() -> TensorTableError:
            return shared_errors.nothing_to_copy().about(source.label)

        with allocator.sharding_for(request.destination, spec, replace=head.replace) as sharding:
            # A mutable copy's followers get their rows from its primaries.
            is_in_place = (
                sharding.shards == len(source.shards)
                and (sharding.replicas == 1 or spec.mutable)
                and (head.replace or allocator.occupant(request.destination) is None)
            )
            if is_in_place and (
                made := _copy_in_place(allocator, attempt, head, spec, sharding, if_empty)
            ):
                return made
            rows = _scanned(attempt, spec, sharding, head.instant)
            return _make(allocator, request, spec, sharding, rows, if_empty)

    return Packet(cluster.read([head.resource], deadline, job))


def _copy_in_place(
    allocator: Allocator,
    attempt: Attempt,
    head: CopyRequest,
    spec: Spec,
    sharding: Sharding,
    if_empty: Callable[[], TensorTableError],
) -> Description | None:
    """Each shard is copied by its own node. None if one is drained, or the name was taken."""
    (source,) = attempt.found
    requests = [Packet(deepcopy(head)) for _ in source.shards]
    for request in requests:
        request.head.replace = False
        request.head.source_shards = len(source.shards)
    attempt.cluster.resolver.refresh_nodes(attempt.deadline)
    nodes = [attempt.address(it.head.resource, source, shard) for shard, it in enumerate(requests)]
    if any(map(attempt.cluster.nodes.is_drained, nodes)):
        return None
    # The attempt's deadline passes if the source fails over, which must not cut a commit short.
    fill = Allocator(attempt.cluster, attempt.deadline).on_each_shard(methods.COPY, requests)
    return allocator.make(
        head.destination, spec, sharding, fill, replace=head.replace, nodes=nodes, if_empty=if_empty
    )[1]


def _scanned(attempt: Attempt, spec: Spec, sharding: Sharding, instant: bytes) -> Call[Any]:
    """The source's rows, as an upload that goes through this client."""

    def requests() -> Iterator[Packet[Any]]:
        whole, responses = open_scan(
            attempt,
            ScanRequest(
                accepts_packed=True,
                accepts_quantized=True,
                large_parts=True,
                at_one_instant=True,
                with_state=spec.mutable,
                instant=instant,
            ),
        )
        progress = progress_from_message(whole.progress) if spec.mutable else None
        if progress:
            sharding.check_settings(progress.settings)
        parts = copied_parts(attempt.found[0], spec, responses)
        yield from uploads.create(Destination(), spec, lambda: parts, progress=progress).requests()

    method = methods.CREATE_TABLE if spec.kind is Kind.TABLE else methods.CREATE_EMBEDDING
    return Call(method, requests, only_response)


def copied_parts(source: ShardMap, spec: Spec, responses: Responses) -> Iterator[list[Array]]:
    rows = 0
    for arrays in map(scanned_arrays, responses):
        with about(source.label):
            copied = as_copied(source.spec, spec, arrays, ALL_IDS[rows:])
        yield copied
        rows += len(arrays[0])
