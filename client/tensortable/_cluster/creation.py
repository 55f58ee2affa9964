"""Making tables and embeddings: empty, from an upload, or as a copy."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from copy import deepcopy
from dataclasses import replace
from functools import partial
from typing import Any

from tensortable._cluster.allocation import Allocator, sharding_of
from tensortable._cluster.cluster import Attempt, Cluster
from tensortable._cluster.descriptions import counted, summed
from tensortable._cluster.resolver import ShardMap
from tensortable._cluster.scans import Responses, open_scan
from tensortable._cluster.uploads import distribute
from tensortable._errors import about
from tensortable._transport import uploads
from tensortable._transport.calls import Call, only_response
from tensortable._transport.deadlines import Deadline
from tensortable._transport.scans import scanned_arrays
from tensortable_core import shared_errors
from tensortable_core.arrays import Array
from tensortable_core.errors import (
    AlreadyExistsError,
    InvalidArgumentError,
    Reason,
    TensorTableError,
)
from tensortable_core.kernels.copies import as_copied
from tensortable_core.proto.resource_pb2 import Description, Destination
from tensortable_core.proto.rows_pb2 import CopyRequest, ScanRequest
from tensortable_core.proto.tables_pb2 import CreateTableRequest
from tensortable_core.sharding import Sharding
from tensortable_core.spec import Kind, Spec
from tensortable_core.wire import methods
from tensortable_core.wire.codec import Packet
from tensortable_core.wire.settings import progress_from_message, settings_from_message
from tensortable_core.wire.specs import (
    quantization_from_number,
    spec_from_message,
    uploaded_matrix_spec,
)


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
    present = found.spec.before_adding_fields(len(spec.fields))
    if present != spec and replace(present, settings=spec.settings) == spec:
        progress = cluster.read_at([found], deadline, counted).progress
        present = replace(present, settings=progress_from_message(progress).settings)
    if (present, found.sharding) != (spec, sharding):
        theirs = _shown(present, found.sharding, sharding)
        ours = _shown(spec, sharding, found.sharding)
        raise shared_errors.spec_mismatch(destination.container, destination.name, theirs, ours)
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
    (found,) = attempt.found
    nodes = [[attempt.choose(found, shard)] for shard in range(len(found.shards))]
    outcomes = distribute(attempt.cluster, found, rows, attempt.deadline, nodes)
    responses = attempt.results_of([node_call for (node_call,) in outcomes])
    return summed(found, [[response.head] for response in responses])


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
        yield Packet(CreateTableRequest(spec=table.description.spec, duplicates="DUPLICATES_AGREE"))
        for request in call.requests():
            given += sum(map(len, request.repeated("keys")))
            head = CreateTableRequest(fields=request.head.fields, commit=request.head.commit)
            yield Packet(head, **request.arrays)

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


def copy(cluster: Cluster, call: Call[Any], deadline: Deadline) -> Packet[Description]:
    """Copies a table or an embedding: on its own nodes if it can, or else through this client."""
    allocator, head = Allocator(cluster, deadline), call.first_request.head

    def job(attempt: Attempt) -> Description:
        (source,) = attempt.found
        source.check_has_rows()
        with about(source.label):
            quantization = quantization_from_number(head.quantization)
            spec = source.spec.of_copy(mutable=head.mutable, quantization=quantization)
        request = deepcopy(head)
        request.destination.shards = request.destination.shards or len(source.shards)

        def if_empty() -> TensorTableError:
            return shared_errors.nothing_to_copy().about(source.label)

        with allocator.sharding_for(request.destination, spec, replace=head.replace) as sharding:
            is_in_place = sharding == Sharding(len(source.shards), 1) and (
                head.replace or allocator.occupant(request.destination) is None
            )
            if is_in_place and (made := _copy_in_place(allocator, attempt, head, spec, if_empty)):
                return made
            rows = _scanned(attempt, spec, sharding)
            return _make(allocator, request, spec, sharding, rows, if_empty)

    return Packet(cluster.read([head.resource], deadline, job))


def _copy_in_place(
    allocator: Allocator,
    attempt: Attempt,
    head: CopyRequest,
    spec: Spec,
    if_empty: Callable[[], TensorTableError],
) -> Description | None:
    """Each shard is copied by its own node. None leaves the copy to go through this client."""
    (source,) = attempt.found
    requests = [
        Packet(CopyRequest(mutable=head.mutable, quantization=head.quantization))
        for _ in source.shards
    ]
    attempt.cluster.resolver.refresh_nodes(attempt.deadline)
    nodes = [attempt.address(it.head.resource, source, shard) for shard, it in enumerate(requests)]
    if any(map(attempt.cluster.nodes.is_drained, nodes)):
        return None
    fill, sharding = allocator.on_each_shard(methods.COPY, requests), Sharding(len(nodes), 1)
    try:
        return allocator.make(
            head.destination,
            spec,
            sharding,
            fill,
            replace=head.replace,
            nodes=nodes,
            if_empty=if_empty,
        )[1]
    except InvalidArgumentError as error:
        # A shard names a row that it cannot quantise by its own number, which is not the row's id.
        if error.reason == Reason.BAD_VALUE:
            return None
        raise


def _scanned(attempt: Attempt, spec: Spec, sharding: Sharding) -> Call[Any]:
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
            ),
        )
        progress = progress_from_message(whole.progress) if spec.mutable else None
        if progress:
            sharding.check_settings(progress.settings)
        parts = _copied_parts(attempt.found[0], spec, responses)
        yield from uploads.create(Destination(), spec, lambda: parts, progress=progress).requests()

    method = methods.CREATE_TABLE if spec.kind is Kind.TABLE else methods.CREATE_EMBEDDING
    return Call(method, requests, only_response)


def _copied_parts(source: ShardMap, spec: Spec, responses: Responses) -> Iterator[list[Array]]:
    rows = 0
    for arrays in map(scanned_arrays, responses):
        with about(source.label):
            copied = as_copied(source.spec, spec, arrays, rows)
        yield copied
        rows += len(arrays[0])
