"""The catalog: the only part of the server that knows names."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import ExitStack
from functools import partial
from itertools import islice

from tensortable_core import limits, shared_errors
from tensortable_core.errors import AlreadyExistsError, TensorTableError
from tensortable_core.kernels.builders import Workspace
from tensortable_core.kernels.table import TableContents
from tensortable_core.names import DEFAULT_CONTAINER, checked_container, checked_name, label
from tensortable_core.proto.resource_pb2 import Destination, Ref
from tensortable_core.spec import Kind, Spec
from tensortable_server import work
from tensortable_server.catalog import refusals
from tensortable_server.catalog.leases import MAX_DESCRIBED, Leases
from tensortable_server.catalog.refusals import check_count
from tensortable_server.catalog.store import Store
from tensortable_server.catalog.suggestions import Suggestions
from tensortable_server.memory import MemoryBudget
from tensortable_server.receipts import Receipt
from tensortable_server.resources import writer
from tensortable_server.resources.resource import Resource

# The memory that an empty resource, and each of its fields, takes in Python objects.
_RESOURCE_BYTES = 4 * limits.KIB
_FIELD_BYTES = limits.KIB


class Catalog:
    """Maps names, uids and pins to resources, and changes names atomically."""

    def __init__(
        self, leases: Leases, store: Store, budget: MemoryBudget, *, is_guarded: bool = False
    ) -> None:
        self.leases = leases
        self.store = store
        self.budget = budget
        # A guard trusts the container in a Ref, so with one, a pin's resource must really be there.
        self._is_guarded = is_guarded
        self.name_count = 0
        self._names: dict[str, dict[str, Resource]] = {}
        self._by_uid: dict[str, Resource] = {}
        self._names_by_resource: dict[Resource, set[str]] = {}
        self._suggestions = Suggestions()
        # A change holds it from checking the names to changing them. Lookups never wait for it.
        self._changing = asyncio.Lock()

    def restore(self, resource: Resource, names: list[str]) -> None:
        """Adds a resource that the store already has under these names."""
        self._register(resource, force=True)
        self._link(resource.container, dict.fromkeys(names, resource))

    def containers(self, *, with_unnamed: bool = False) -> list[str]:
        return sorted({*self._names, *(self.leases.containers() if with_unnamed else ())})

    def unnamed_in(self, container: str) -> list[Resource]:
        """The resources that only pins keep, sorted by uid."""
        pinned = self.leases.pinned_in(container)
        unnamed = (resource for resource in pinned if resource not in self._names_by_resource)
        return sorted(unnamed, key=lambda resource: resource.uid)

    def names_in(self, container: str) -> Mapping[str, Resource]:
        return self._names.get(container, {})

    def all_names(self) -> Iterator[tuple[str, Resource]]:
        for names in self._names.values():
            yield from names.items()

    @property
    def resource_count(self) -> int:
        return len(self._by_uid)

    def names_of(self, resource: Resource) -> list[str]:
        """Returns the resource's names in order, or only some if it has very many."""
        return sorted(islice(self._names_by_resource.get(resource, ()), MAX_DESCRIBED))

    def resolve(self, ref: Ref) -> Resource:
        """Finds a Ref's resource, and checks that it still has the uid and spec_id in the Ref."""
        if ref.HasField("pin"):
            return self._pinned(ref)
        name, uid, spec_id = ref.name, ref.uid, ref.spec_id
        names = self._names.get(ref.container)
        resource = names.get(name) if names else None
        if resource is None:
            container = checked_container(ref.container)
            if uid and not name:
                return self._with_uid(container, uid)
            resource = self._named(container, checked_name(name))
        if (uid and uid != resource.uid) or (spec_id and spec_id != resource.spec.id):
            raise shared_errors.name_moved(name)
        return resource

    def _pinned(self, ref: Ref) -> Resource:
        resource = self.leases.resolve(ref.pin)
        if self._is_guarded and resource.container != (ref.container or DEFAULT_CONTAINER):
            raise refusals.pin_is_elsewhere(ref.container)
        if ref.spec_id and resource.spec.is_record and ref.spec_id != resource.spec.id:
            raise shared_errors.fields_added()
        return resource

    def _named(self, container: str, name: str) -> Resource:
        resource = (names := self.names_in(container)).get(name)
        if resource is None:
            raise refusals.no_such_name(container, name, self._suggestions.nearest(name, names))
        return resource

    def _uid_of(self, container: str, name: str) -> str:
        resource = self.names_in(container).get(name)
        return resource.uid if resource else ""

    def _with_uid(self, container: str, uid: str) -> Resource:
        resource = self._by_uid.get(uid)
        if resource is None or resource.container != container or not resource.references:
            raise refusals.no_such_uid(container, uid)
        return resource

    def using(self, ref: Ref, *kinds: Kind) -> _Use:
        """Holds a usable resource of one of these kinds for a call, and names it in any error."""
        return _Use(self.resolve(ref), ref, kinds)

    def check_destination(self, destination: Destination) -> str:
        """Checks that a resource could go to the destination, and returns its container."""
        container = checked_container(destination.container)
        if max(destination.shards, destination.replicas) > 1:
            raise shared_errors.not_a_cluster("more than one shard or replica")
        if destination.HasField("pin"):
            self.leases.check_new([destination.pin])
        else:
            checked_name(destination.name)
        return container

    def occupant(self, destination: Destination) -> Resource | None:
        """Returns the resource that has the destination's name now, if any."""
        return self.names_in(self.check_destination(destination)).get(destination.name)

    def new_resource(self, destination: Destination, spec: Spec) -> Resource:
        """Makes an empty resource, which is freed once it is neither held nor referred to."""
        container = self.check_destination(destination)
        check_count(len(self._by_uid) + 1, limits.MAX_RESOURCES, "resources")
        resource = Resource(container, spec, self.budget)
        self._register(resource)
        return resource

    async def add(
        self,
        destination: Destination,
        resource: Resource,
        check_occupant: Callable[[Resource], Awaitable[None]] | None,
        receipt: Receipt | None,
    ) -> Resource:
        """Gives a new resource its first reference, and returns what the destination now means.

        If the name is taken, `check_occupant` raises unless the occupant will do. With None,
        the occupant is replaced. The caller holds the new resource.
        """
        if destination.HasField("pin"):
            if destination.to_be_published:
                await self.store.persist(resource)
            self.leases.add([destination.pin], [resource])
            return resource
        occupant = self.occupant(destination)
        if occupant is None or check_occupant is None:
            await self.store.persist(resource)
            async with self._changing:
                occupant = self.occupant(destination)
                if occupant is None or check_occupant is None:
                    await self._relink(resource.container, {destination.name: resource}, receipt)
                    return resource
        with occupant.held():
            await check_occupant(occupant)
            return occupant

    def _register(self, resource: Resource, *, force: bool = False) -> None:
        self.budget.charge(_overhead(resource.spec), force=force)
        self._by_uid[resource.uid] = resource
        resource.on_freed = self._forget

    def _forget(self, resource: Resource) -> None:
        if self._by_uid.pop(resource.uid, None):
            self.budget.charge(-_overhead(resource.spec))
        self.store.discard(resource)

    async def change_spec(self, table: Resource, change: Callable[[Spec], Spec]) -> None:
        """Gives a table more fields or another initializer. Hold it, and do not be cancelled."""
        async with writer.turn(table):
            if (spec := change(table.spec)) is table.spec:
                return
            contents, growth = (
                table.contents_as(TableContents),
                _overhead(spec) - _overhead(table.spec),
            )
            space = Workspace(table.memory.reserve)
            self.budget.charge(growth)
            try:
                columns = await work.in_thread(partial(contents.new_columns, spec, space))
                await self.store.record_spec(table, spec)
                await table.mutate(0, partial(contents.add_columns, spec, columns))
                table.spec = spec
                table.feed.wake()
            except BaseException:
                self.budget.charge(-growth)
                raise
            finally:
                table.memory.correct_to(contents.own_bytes)

    async def delete(self, container: str, name: str, uid: str, receipt: Receipt | None) -> None:
        async with self._changing:
            if uid not in ("", self._named(container, name).uid):
                raise refusals.name_has_a_successor(container, name)
            await self._relink(container, {name: None}, receipt)
        # Wait for the files to go, so that the next write finds their space free.
        await self.store.finish_discarding()

    async def reset(self, container: str, receipt: Receipt | None) -> None:
        async with self._changing:
            await self._relink(container, dict.fromkeys(self.names_in(container)), receipt)
        await self.store.finish_discarding()

    async def publish(
        self,
        container: str,
        sources: Mapping[str, Ref],
        expect: Mapping[str, str],
        receipt: Receipt | None,
        *,
        replace: bool,
    ) -> None:
        """Points the names at their sources, all at one instant."""
        check_count(max(len(sources), len(expect)), limits.MAX_NAMES, "names")
        while True:
            with ExitStack() as holds:
                async with self._changing:
                    links = {name: self._source(container, name, sources[name]) for name in sources}
                    for resource in links.values():
                        holds.enter_context(resource.held())
                    refusals.check_expectations(container, expect, partial(self._uid_of, container))
                    if not replace:
                        self._check_keeps_data(container, links)
                    private = [each for each in links.values() if not self.store.is_persisted(each)]
                    if not private:
                        return await self._relink(container, links, receipt)
                # Storing can take minutes, so it runs outside the lock and the checks are repeated.
                for resource in private:
                    await self.store.persist(resource)

    def _source(self, container: str, name: str, ref: Ref) -> Resource:
        """Resolves what a name is to be given to, and checks that it may be published."""
        checked_name(name)
        resource = self.resolve(ref)
        if resource.container == container:
            resource.check_usable()
        kind, home, is_filled = resource.spec.kind, resource.container, bool(resource.contents)
        refusals.check_publishable(container, name, ref, kind, home, is_initialized=is_filled)
        return resource

    def _check_keeps_data(self, container: str, links: Mapping[str, Resource]) -> None:
        """Checks each resource that the links would leave without a name."""
        names, sources = self.names_in(container), set(links.values())
        for name in links.keys() & names.keys():
            old = names[name]
            if old not in sources and self._names_by_resource[old] <= links.keys():
                refusals.check_keeps_data(container, name, old.spec, links[name].spec)

    async def _relink(
        self, container: str, links: Mapping[str, Resource | None], receipt: Receipt | None
    ) -> None:
        """Points names at resources, or at nothing. Every change of a name goes through here."""
        added = sum(1 for name in links if name not in self.names_in(container))
        if added:
            check_count(self.name_count + added, limits.MAX_NAMES, "names")
        await self.store.relink(container, links, receipt)
        self._link(container, links)

    def _link(self, container: str, links: Mapping[str, Resource | None]) -> None:
        """Changes the names in memory, and the reference counts with them."""
        names = self._names.setdefault(container, {})
        self.name_count -= len(names)
        replaced = {name: names.pop(name) for name in links if name in names}
        for name, old in replaced.items():
            self._names_by_resource[old].remove(name)
            if not self._names_by_resource[old]:
                del self._names_by_resource[old]
        for name, resource in links.items():
            if resource:
                names[name] = resource
                self._names_by_resource.setdefault(resource, set()).add(name)
                resource.retain()
        self.name_count += len(names)
        if not names:
            del self._names[container]
        for resource in replaced.values():
            resource.release()

    async def close(self) -> None:
        self.leases.end_all()
        await self.store.close()
        for resource in list(self._by_uid.values()):
            resource.replace(None)
            resource.persistence = None


class _Use:
    """The context manager of Catalog.using(). Each write enters one, and a generator is slow."""

    def __init__(self, resource: Resource, ref: Ref, kinds: tuple[Kind, ...]) -> None:
        self._resource, self._ref = resource, ref
        try:
            resource.spec.check_kind(*kinds)
            resource.check_usable()
        except TensorTableError as error:
            raise error.about(label("resource", resource.container, ref.name)) from None

    def __enter__(self) -> Resource:
        self._resource.begin_call()
        return self._resource

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        resource = self._resource
        if isinstance(error, TensorTableError):
            error.about(label(resource.spec.kind, resource.container, self._ref.name))
        resource.end_call()


def name_taken(occupant: Resource, name: str, remedy: str) -> AlreadyExistsError:
    return shared_errors.name_taken(occupant.container, name, occupant.spec, remedy)


def _overhead(spec: Spec) -> int:
    # A type takes an object for every few characters of its name.
    types = 32 * sum(len(str(field.type)) for field in spec.fields if field.type)
    names = sum(len(field.name) + len(field.arrow) for field in spec.fields)
    return _RESOURCE_BYTES + _FIELD_BYTES * len(spec.fields) + names + types
