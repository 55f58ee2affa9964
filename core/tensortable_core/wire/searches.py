"""A search and its answer, to and from their messages."""

from __future__ import annotations

from typing import Any

from tensortable_core.kernels.matches import Ranking
from tensortable_core.kernels.scores import Metric
from tensortable_core.kernels.search import Search
from tensortable_core.proto.resource_pb2 import Ref
from tensortable_core.proto.rows_pb2 import TopKRequest, TopKResponse
from tensortable_core.spec import Spec
from tensortable_core.wire.codec import Packet
from tensortable_core.wire.specs import enum_member, enum_number


def search_to_packet(search: Search, ref: Ref) -> Packet[TopKRequest]:
    head = TopKRequest(resource=ref, k=search.k, metric=enum_number(search.metric))
    return Packet(
        head, queries=search.queries, exclude=search.excluded, exclude_offsets=search.offsets
    )


def search_from_packet(spec: Spec, request: Packet[TopKRequest]) -> Search:
    return Search.checked(
        spec,
        request.required("queries"),
        request.head.k,
        enum_member(Metric, request.head.metric),
        request.optional("exclude"),
        request.optional("exclude_offsets"),
    )


def ranking_to_packet(ranking: Ranking) -> Packet[TopKResponse]:
    return Packet(TopKResponse(), **ranking._asdict())


def ranking_from_packet(response: Packet[TopKResponse]) -> Ranking:
    arrays: list[Any] = [response.required(name) for name in Ranking._fields]
    return Ranking(*arrays)
