"""Has each shard take its part of a write once, though the write's names may move meanwhile."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from tensortable._cluster.directory import Located
from tensortable._cluster.errands import Errand
from tensortable._cluster.reach import Cluster
from tensortable._transport.retries import Deadline
from tensortable_core.errors import Reason, TensorTableError, error_from_status
from tensortable_core.spec import Kind


class Delivery(NamedTuple):
    # The node refuses it whole if any of its names has moved.
    errand: Errand
    resources: Sequence[Located]
    # The same parts without their names, in errands that have one resource each.
    by_uid: Callable[[], list[Errand]]


def deliver(cluster: Cluster, deliveries: Sequence[Delivery], deadline: Deadline) -> list[Errand]:
    """It raises LAYOUT_CHANGED only if nothing was written."""
    refresh = partial(cluster.directory.refresh_nodes, deadline)
    errands = [each.errand for each in deliveries]
    cluster.couriers.insist(errands, deadline, refresh)
    refused = [each for each in deliveries if each.errand.error]
    if not refused:
        return errands
    resources = [located for each in refused for located in each.resources]
    for located in resources:
        located.is_doubted = True
    failed = [each.errand for each in refused]
    has_begun = len(failed) < len(errands) or any(errand.is_unanswered for errand in failed)
    if has_begun:
        # A write whose name moves midway belongs to the resource that it first reached.
        again = [errand for each in refused if each.errand.is_outdated for errand in each.by_uid()]
        cluster.couriers.insist(again, deadline, refresh)
        # One that is outdated even so is for a resource that has been freed since.
        failed = [errand for errand in (*failed, *again) if errand.error and not errand.is_outdated]
    if failed:
        raise _failure(failed, resources, is_partial=has_begun and len(errands) > 1)
    return errands


def _failure(
    failed: Sequence[Errand], resources: Sequence[Located], *, is_partial: bool
) -> TensorTableError:
    errand = min(failed, key=lambda it: (it.is_unanswered, it.is_outdated, it.is_blameless))
    error = errand.error
    assert error
    message, reason = str(error), error.reason
    renumbered = [it for it in resources if it.spec.kind is Kind.EMBEDDING and len(it.shards) > 1]
    if reason == Reason.BAD_VALUE and renumbered:
        message += " (an embedding's shard knows the id i by the key i // shards)"
    if is_partial:
        message += "; the write's parts for other shards may have been applied"
        reason = reason if errand.is_unanswered else Reason.PARTIAL_WRITE
    return error_from_status(error.code, message, reason)
