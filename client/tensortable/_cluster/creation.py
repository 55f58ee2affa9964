"""Making tables and embeddings: empty, from an upload, or as a copy."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from copy import deepcopy
from dataclasses import replace
from functools import partial
from typing import Any

from tensortable._cluster.allocation import Allocator, sharding_of
from tensortable._cluster.cluster import Attempt
from tensortable._cluster.descriptions import summed, with_counts
from tensortable._cluster.resolver import ShardMap
from tensortable._cluster.scans import open_scan
from tensortable._cluster.uploads import Upload, distribute
from tensortable._transport import uploads
from tensortable._transport.calls import Call, result_of
from tensortable._transport.deadlines import Deadline
from tensortable_core import shared_errors
from tensortable_core.arrays import Array, dtype_of
from tensortable_core.errors import AlreadyExistsError, Reason, TensorTableError
from tensortable_core.kernels.matrix import matrix_spec
from tensortable_core.proto.catalog_pb2 import CreateRequest
from tensortable_core.proto.resource_pb2 import Description, Destination
from tensortable_core.proto.rows_pb2 import CopyRequest, ScanRequest
from tensortable_core.proto.tables_pb2 import CreateTableRequest
from tensortable_core.sharding import Sharding
from tensortable_core.spec import Kind, Spec
from tensortable_core.wire import methods
from tensortable_core.wire.codec import Packet
from tensortable_core.wire.specs import (
    progress_from_message,
    settings_from_message,
    spec_from_message,
)


def create(allocator: Allocator, call: Call[Any], deadline: Deadline) -> Any:
    (request,) = call.requests()
    destination, spec = request.head.destination, spec_from_message(request.head.spec)
    sharding = sharding_of(destination)
    sharding.check(spec)
    found = allocator.occupant(destination, deadline)
    if found is None:

        def empty(_: int, shard: Destination) -> Packet[CreateRequest]:
            return Packet(CreateRequest(destination=shard, spec=request.head.spec))

        fill = allocator.on_each_shard(methods.CREATE, empty, deadline) if spec.mutable else None
        with allocator.allocate(destination.container, spec, sharding, fill, deadline) as new:
            found, description = allocator.commit(new, destination, deadline)
        if description:
            return result_of(call, [Packet(description)])
    present = found.spec
    if present != spec and replace(present, settings=spec.settings) == spec:
        progress = with_counts(allocator.cluster, found, deadline).progress
        present = replace(present, settings=progress_from_message(progress).settings)
    if (present, found.sharding) != (spec, sharding):
        theirs, ours = (
            _shown(present, found.sharding, sharding),
            _shown(spec, sharding, found.sharding),
        )
        raise shared_errors.spec_mismatch(destination.container, destination.name, theirs, ours)
    return result_of(call, [Packet(found.description)])


def _shown(spec: Spec, sharding: Sharding, other: Sharding) -> str:
    return str(spec) if sharding == other else f"{spec}, with {sharding}"


def upload(allocator: Allocator, call: Call[Any], deadline: Deadline) -> Any:
    first = next(iter(call.requests()))
    head = first.head
    if call.method is methods.CREATE_TABLE:
        spec = spec_from_message(head.spec)
    else:
        rows = first.required("rows")
        spec = matrix_spec(dtype_of(rows), rows.shape, mutable=head.mutable)
        spec = replace(spec, settings=settings_from_message(head.settings))
    destination, to_send = head.destination, Upload(call.method, call.requests)
    with allocator.sharding_for(destination, spec, deadline, replace=head.replace) as sharding:
        sharding.check_settings(settings_from_message(head.progress.settings))
        made = _make(
            allocator, destination, spec, sharding, to_send, deadline, replace=head.replace
        )
    return result_of(call, [Packet(made)])


def _make(
    allocator: Allocator,
    destination: Destination,
    spec: Spec,
    sharding: Sharding,
    rows: Upload,
    deadline: Deadline,
    *,
    replace: bool,
    if_empty: Callable[[], TensorTableError] = shared_errors.no_keys,
) -> Description:
    container, name = destination.container, destination.name
    while True:
        found = None if replace else allocator.occupant(destination, deadline)
        if found is None:
            fill = partial(distribute, allocator.cluster, upload=rows, deadline=deadline)
            with allocator.allocate(container, spec, sharding, fill, deadline) as new:
                if not (new.size or spec.mutable or spec.kind is Kind.EMBEDDING):
                    raise if_empty()
                found, description = allocator.commit(new, destination, deadline, replace=replace)
            if description:
                return description
        occupant = _shown(found.spec, found.sharding, sharding)
        if (found.spec, found.sharding) != (spec, sharding) or spec.mutable or not found.shards:
            raise shared_errors.name_taken(container, name, occupant, shared_errors.REPLACE)
        try:
            return _compare(allocator, found, rows, deadline)
        except AlreadyExistsError:
            remedy = f"its rows differ; {shared_errors.REPLACE}"
            raise shared_errors.name_taken(container, name, occupant, remedy) from None
        except TensorTableError as error:
            if error.reason != Reason.LAYOUT_CHANGED:
                raise


def _compare(
    allocator: Allocator, found: ShardMap, rows: Upload, deadline: Deadline
) -> Description:
    """Raises AlreadyExistsError unless a static resource's shards have just these rows."""
    cluster = allocator.cluster

    def job(attempt: Attempt) -> Description:
        nodes = [[attempt.choose(found, shard)] for shard in range(len(found.shards))]
        node_calls = [
            node_call for (node_call,) in distribute(cluster, found, rows, deadline, nodes)
        ]
        return summed(found, [[response.head] for response in attempt.results_of(node_calls)])

    return cluster.read_at([found], deadline, job)


def initialize(allocator: Allocator, call: Call[Any], deadline: Deadline) -> Any:
    ref = next(iter(call.requests())).head.table
    given = 0

    def prepare(found: list[ShardMap]) -> Callable[[], None]:
        (table,) = found
        try:
            table.spec.check_static()
        except TensorTableError as error:
            raise error.about(table.label) from None
        return partial(send, table)

    def send(table: ShardMap) -> None:
        def requests() -> Iterator[Packet[CreateTableRequest]]:
            nonlocal given
            spec, given = table.description.spec, 0
            yield Packet(CreateTableRequest(spec=spec, duplicates="DUPLICATES_AGREE"))
            for request in call.requests():
                given += sum(map(len, request.repeated("keys")))
                head = CreateTableRequest(fields=request.head.fields, commit=request.head.commit)
                yield Packet(head, **request.arrays)

        rows, container = Upload(methods.CREATE_TABLE, requests), table.description.container
        try:
            if not table.shards:
                fill = partial(distribute, allocator.cluster, upload=rows, deadline=deadline)
                with allocator.allocate(
                    container, table.spec, table.sharding, fill, deadline
                ) as new:
                    if not new.size:
                        raise shared_errors.no_keys()
                    table, description = allocator.commit(new, ref, deadline)
                if description:
                    return
            _compare(allocator, table, rows, deadline)
        except AlreadyExistsError:
            differ = shared_errors.already_initialized(table.description.size, given)
            raise (differ if given else shared_errors.no_keys()).about(table.label) from None
        except TensorTableError as error:
            raise error.about(table.label) from None

    allocator.cluster.write([ref], deadline, prepare)
    return result_of(call, [Packet(call.method.response())])


def copy(allocator: Allocator, call: Call[Any], deadline: Deadline) -> Any:
    (request,) = call.requests()
    head, cluster = request.head, allocator.cluster

    def job(attempt: Attempt) -> Description:
        (source,) = attempt.found
        source.check_has_rows()
        spec = replace(source.spec, mutable=True) if head.mutable else source.spec.as_static()
        destination = deepcopy(head.destination)
        destination.shards = destination.shards or len(source.shards)
        with allocator.sharding_for(destination, spec, deadline, replace=head.replace) as sharding:
            is_in_place = sharding == Sharding(len(source.shards), 1) and (
                head.replace or allocator.occupant(destination, deadline) is None
            )
            if is_in_place and (made := _copy_in_place(allocator, attempt, head, spec)):
                return made
            return _make(
                allocator,
                destination,
                spec,
                sharding,
                _scanned(attempt, spec, sharding),
                deadline,
                replace=head.replace,
                if_empty=lambda: shared_errors.nothing_to_copy().about(source.label),
            )

    return result_of(call, [Packet(cluster.read([head.resource], deadline, job))])


def _copy_in_place(
    allocator: Allocator, attempt: Attempt, head: CopyRequest, spec: Spec
) -> Description | None:
    """Each shard is copied by its own node. None if one is drained, or the name was taken."""
    (source,), deadline = attempt.found, attempt.deadline
    requests = [CopyRequest(mutable=head.mutable) for _ in source.shards]
    allocator.cluster.resolver.refresh_nodes(deadline)
    nodes = [attempt.address(each.resource, source, shard) for shard, each in enumerate(requests)]
    if any(map(allocator.cluster.nodes.is_drained, nodes)):
        return None

    def request_for(shard: int, destination: Destination) -> Packet[CopyRequest]:
        requests[shard].destination.CopyFrom(destination)
        return Packet(requests[shard])

    fill = allocator.on_each_shard(methods.COPY, request_for, deadline)
    sharding = Sharding(len(nodes), 1)
    with allocator.allocate(
        head.destination.container, spec, sharding, fill, deadline, nodes
    ) as new:
        if not (new.size or spec.mutable or spec.kind is Kind.EMBEDDING):
            raise shared_errors.nothing_to_copy().about(source.label)
        return allocator.commit(new, head.destination, deadline, replace=head.replace)[1]


def _scanned(attempt: Attempt, spec: Spec, sharding: Sharding) -> Upload:
    """The source's rows, as an upload that goes through this client."""

    def requests() -> Iterator[Packet[Any]]:
        whole, responses = open_scan(
            attempt, ScanRequest(large_parts=True, at_one_instant=True, with_state=spec.mutable)
        )
        progress = progress_from_message(whole.progress) if spec.mutable else None
        if progress:
            sharding.check_settings(progress.settings)

        def parts() -> Iterator[list[Array]]:
            for response in responses:
                yield [
                    each for name in ("keys", "values", "state") for each in response.repeated(name)
                ]

        yield from uploads.create(Destination(), spec, parts, progress=progress).requests()

    is_table = spec.kind is Kind.TABLE
    return Upload(methods.CREATE_TABLE if is_table else methods.CREATE_EMBEDDING, requests)
