"""A restore: every resource is uploaded privately, and only then are the names published."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Mapping
from functools import partial

import tensortable as tt
from tensortable import admin
from tensortable_cli.output import counted, print_note, shown
from tensortable_core.dumps import Dump
from tensortable_core.errors import Reason, quoted
from tensortable_core.sharding import Sharding
from tensortable_core.shared_errors import not_a_cluster
from tensortable_server.admin import Stored, Verdict

# By default etcd takes 128 operations in one change, and a name may need two.
_NAMES_IN_A_STEP = 60


class Restore:
    """Loads stored resources into a server or a cluster, with these counts if any are given."""

    def __init__(
        self, client: tt.Client, shards: int | None, replicas: int | None, *, replace: bool
    ) -> None:
        self._client, self._replace = client, replace
        self._shards, self._replicas = shards, replicas
        self._nodes = admin.nodes_in_use(client)
        if self._nodes is None and max(shards or 1, replicas or 1) > 1:
            raise not_a_cluster("more than one shard or replica")
        # By container and name: what is there already.
        self._present: dict[str, dict[str, tt.ResourceInfo]] = {}
        self._uploaded: defaultdict[str, dict[str, tt.Handle]] = defaultdict(dict)
        # What can be done only once the names are published.
        self._last_steps: list[Callable[[], object]] = []

    def run(self, resources: list[Stored]) -> list[Verdict]:
        for container in {each.listing.container for each in resources}:
            listed = self._client.container(container).list_resources()
            self._present[container] = {info.name or "": info for info in listed}
        for listing in (each.listing for each in resources if not self._replace):
            check_free(listing.container, listing.names, self._present[listing.container])
        verdicts = list(map(self._upload, resources))
        for container, handles in self._uploaded.items():
            self._publish(container, handles)
        for step in self._last_steps:
            step()
        return verdicts

    def _upload(self, stored: Stored) -> Verdict:
        listing, client = stored.listing, self._client.container(stored.listing.container)
        try:
            dump = stored.open()
        except tt.DataLossError as error:
            return Verdict(listing, damage=str(error))
        counts = self._counts(stored, dump)
        if dump.parts:
            handle = _upload_whole(client, stored, dump, counts)
            self._uploaded[listing.container] |= dict.fromkeys(listing.names, handle)
        else:
            # A table that awaits its rows cannot be published, only created.
            name, replace = listing.names[0], self._replace
            create = partial(admin.recreate, client, name, dump.spec, replace=replace, **counts)
            self._last_steps.append(create)
        return Verdict(listing, dump.size)

    def _counts(self, stored: Stored, dump: Dump) -> dict[str, int]:
        """Those that were asked for, or else the replaced resource's, or else the backup's."""
        if self._nodes is None:
            return {}
        names, present = stored.listing.names, self._present[stored.listing.container]
        sources: list[tt.ResourceInfo | Sharding] = [present[it] for it in names if it in present]
        sources = sources or ([stored.sharding] if stored.sharding else [])
        shards = self._shards or max((each.shards for each in sources), default=1)
        counts = {"shards": shards} if _suits(Sharding(shards), dump) else {"shards": 1}
        # With no count of replicas, the cluster's default applies.
        if replicas := self._replicas or max((each.replicas for each in sources), default=0):
            if not self._replicas and replicas > (most := self._most_replicas()) > 0:
                print_note(
                    f"{shown(names[0])} gets {counted(most, 'replica')} in place of "
                    f"{replicas}, as no more nodes can take one."
                )
                replicas = most
            counts["replicas"] = replicas if _suits(Sharding(1, replicas), dump) else 1
        return counts

    def _most_replicas(self) -> int:
        """One for each node, of which half must be up. A wiped node's successor has its address."""
        nodes = self._nodes or []
        return min(len({node.address for node in nodes}), 2 * sum(node.is_up for node in nodes))

    def _publish(self, container: str, handles: dict[str, tt.Handle]) -> None:
        client, names = self._client.container(container), list(handles)

        def publish(some: list[str]) -> None:
            expect = None if self._replace else dict.fromkeys(some)
            client.publish({it: handles[it] for it in some}, expect=expect, replace=self._replace)

        try:
            publish(names)
        except tt.InvalidArgumentError as error:
            if error.reason != Reason.OVER_LIMIT or self._nodes is None:
                raise
            print_note(
                f"etcd does not take the {len(names):,} names of {container} in one change, so "
                f"they appear {_NAMES_IN_A_STEP} at a time."
            )
            for start in range(0, len(names), _NAMES_IN_A_STEP):
                publish(names[start : start + _NAMES_IN_A_STEP])


def check_free(container: str, names: list[str], present: Mapping[str, object]) -> None:
    for name in present.keys() & names:
        raise tt.AlreadyExistsError(
            f"the name {quoted(name)} in container {quoted(container)} is taken; "
            "pass --replace to take it over",
            Reason.NAME_TAKEN,
        )


def _upload_whole(
    client: tt.Client, stored: Stored, dump: Dump, counts: dict[str, int]
) -> tt.Handle:
    """Uploads it. If new shares of `max_rows` would evict rows, it gets the shards that it had."""
    had = stored.sharding.shards if stored.sharding else 1
    try:
        return admin.upload(client, dump, **counts)
    except tt.FailedPreconditionError as error:
        if error.reason != Reason.SHARDED or counts.get("shards", had) == had:
            raise
    print_note(
        f"{shown(stored.listing.names[0])} gets {counted(had, 'shard')} in place of "
        f"{counts['shards']}, as the shares of its max_rows would evict rows."
    )
    return admin.upload(client, dump, **counts | {"shards": had})


def _suits(sharding: Sharding, dump: Dump) -> bool:
    """Whether the resource can have these counts. A map, for one, is never split."""
    try:
        sharding.check(dump.spec)
        sharding.check_settings(dump.progress.settings)
    except tt.TensorTableError:
        return False
    return True
