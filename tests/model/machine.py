"""A state machine that holds a server to a model made of plain dicts.

Make it with a function that gives the address of a server with room for one more container.
"""

import copy
import uuid
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

import numpy as np
import pytest
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

import tensortable as tt
from tensortable_core.kernels import frequency
from tests.support.followers import Follower

# Few names and keys, so that steps meet. Each name keeps one kind, as its handles do.
NAMES = {"table": ["t", "u"], "map": ["m", "n"]}
KEYS = {
    "int64": [0, -1, 1, 2, 3, 4, 5, 2**63 - 1, -(2**63)],
    "bytes": [b"", b"\0", b"a", b"a\0", b"b", b"\xff", b"12345678", b"123456789", b"long" * 20],
}
MAP_KEYS = [np.int64(0), np.int32(0), np.float64(0), np.zeros(1, np.int64), np.zeros((0, 2))]
# Its steps keep whole numbers whole.
MOMENTUM = tt.Sgd(1, momentum=1)

kinds = st.sampled_from(list(NAMES))
key_dtypes = st.sampled_from(list(KEYS))
# A choice among whatever exists when the step runs.
choices = st.integers(0, 59)
key_numbers = st.lists(st.integers(0, 8), max_size=8)
map_keys = st.sampled_from(MAP_KEYS)
values = st.integers(-99, 99)


def fails(error, call, *arguments):
    with pytest.raises(error):
        call(*arguments)


def identity(key):
    return key.dtype.name, key.shape, key.tobytes()


@dataclass(eq=False)
class Resource:
    uid: str
    key_dtype: str | None
    # In the order of their last writes.
    entries: dict = field(default_factory=dict)
    max_rows: int | None = None
    # None without an optimizer.
    velocities: dict | None = None
    admit_after: int | None = None
    # The steps that have named each key that waits for admission.
    waiting: dict = field(default_factory=dict)
    # With evict="least_frequent", each row's score. None otherwise.
    scores: dict | None = None
    age: int = 0

    def write(self, rows):
        written = set()
        for key, row in rows:
            self.entries.pop(key, None)
            self.entries[key] = row
            written.add(key)
        order = list(self.entries)
        if self.scores is not None:
            for key in written:
                self.scores[key] = frequency.raised(np.array([self.scores.get(key, 0)]), self.age)[
                    0
                ]
            self.age = frequency.aged(self.age, len(written), self.max_rows)
            order.sort(key=lambda key: np.inf if key in written else self.scores[key])
        for key in order[: -self.max_rows] if self.max_rows else ():
            del self.entries[key]
        self.forget_removed()

    def admitted(self, keys):
        """Counts a step, and gives those of its keys that have or get rows."""
        for key in set(keys) - set(self.entries) if self.admit_after else ():
            self.waiting[key] = self.waiting.get(key, 0) + 1
            if self.waiting[key] >= self.admit_after:
                del self.waiting[key]
        return [key for key in keys if key in self.entries or key not in self.waiting]

    def forget_removed(self):
        for state in filter(None, (self.velocities, self.scores)):
            for key in set(state) - set(self.entries):
                del state[key]


@dataclass(eq=False)
class Held:
    """A handle, and what the model knows of it."""

    handle: tt.Handle
    kind: str
    name: str | None
    pinned: Resource | None = None
    is_closed: bool = False
    # The rows of a table, as its feed has given them.
    follower: Follower = field(default_factory=Follower)


class Machine(RuleBasedStateMachine):
    def __init__(self, get_address):
        super().__init__()
        self.client = tt.connect(get_address(), container=f"model-{uuid.uuid4().hex}")
        self.names = {}
        self.held = []

    def teardown(self):
        with self.client:
            self.client.reset()

    def resolve(self, held):
        return None if held.is_closed else held.pinned or self.names.get(held.name)

    def refcount(self, resource):
        pins = [held.pinned for held in self.held if not held.is_closed]
        return [*self.names.values(), *pins].count(resource)

    def pick(self, choice, kind=None):
        """Mostly a handle that reaches something, as little else can be done with the others."""
        candidates = [held for held in self.held if kind in (None, held.kind)]
        live = [held for held in candidates if self.resolve(held)]
        candidates = live if live and choice < 50 else candidates
        held = candidates[choice % len(candidates)]
        return held, self.resolve(held)

    def adopt(self, handle, kind, name, key_dtype=None, entries=()):
        """Records a resource that the server has just made."""
        resource = Resource(handle.info().uid, key_dtype, dict(entries))
        if name:
            self.names[name] = resource
        self.held.append(Held(handle, kind, name, None if name else resource))

    @initialize(key_dtype=key_dtypes)
    def start_with_one_of_each_kind(self, key_dtype):
        self.create("table", 0, key_dtype)
        self.create("map", 0, key_dtype)
        self.insert_or_assign(0, [0, 2, 3, 8], 1, replace_all=False)
        self.map_insert(0, MAP_KEYS[0], 1, overwrite=True)

    # Lifetimes

    @rule(kind=kinds, which=st.integers(0, 2), key_dtype=key_dtypes)
    def create(self, kind, which, key_dtype):
        name = [*NAMES[kind], None][which]
        key_dtype = key_dtype if kind == "table" else None

        def call():
            if kind == "map":
                return self.client.create_map(name)
            return self.client.create_table(name, key_dtype=key_dtype, value_dtype="float64")

        if name not in self.names:
            self.adopt(call(), kind, name, key_dtype)
        elif self.names[name].key_dtype == key_dtype:
            self.held.append(Held(call(), kind, name))
        else:
            fails(tt.InvalidArgumentError, call)

    @rule(choice=choices)
    def pin(self, choice):
        held, resource = self.pick(choice)
        if resource:
            self.held.append(Held(held.handle.pin(), held.kind, held.name, resource))
        else:
            fails(tt.NotFoundError, held.handle.pin)

    @rule(choice=choices)
    def close(self, choice):
        held, _ = self.pick(choice)
        held.handle.close()
        held.is_closed = held.pinned is not None

    @rule(choice=choices)
    def delete(self, choice):
        held, resource = self.pick(choice)
        if held.name is None:
            held.handle.delete()
            held.is_closed = True
        elif resource and self.names.get(held.name) is resource:
            held.handle.delete()
            del self.names[held.name]
        else:
            fails(tt.NotFoundError, held.handle.delete)

    @precondition(lambda self: len(self.names) > 2)
    @rule()
    def reset(self):
        self.client.reset()
        self.names.clear()

    @rule(choice=choices, which=st.integers(0, 1), expect=st.sampled_from([None, "now", "stale"]))
    def publish(self, choice, which, expect):
        held, resource = self.pick(choice)
        name = NAMES[held.kind][which]
        uid = self.names[name].uid if name in self.names else None
        expected = {None: None, "now": {name: uid}, "stale": {name: "0" * 32}}[expect]

        def call():
            self.client.publish({name: held.handle}, expect=expected, replace=True)

        if not resource:
            fails(tt.NotFoundError, call)
        elif name == held.name and not held.pinned:
            fails(tt.InvalidArgumentError, call)
        elif expect == "stale":
            fails(tt.FailedPreconditionError, call)
        else:
            call()
            self.names[name] = resource
            opened = getattr(self.client, f"open_{held.kind}")(name)
            self.held.append(Held(opened, held.kind, name))

    # Tables

    def table(self, choice, numbers):
        """A table, its model and those keys. None, once checked, if it is gone."""
        held, resource = self.pick(choice, "table")
        if not resource:
            fails(tt.NotFoundError, held.handle.insert, [], [])
            return None
        return held.handle, resource, [KEYS[resource.key_dtype][n] for n in numbers]

    @rule(choice=choices, numbers=key_numbers, first=values, replace_all=st.booleans())
    def insert_or_assign(self, choice, numbers, first, replace_all):
        if found := self.table(choice, numbers):
            table, resource, keys = found
            rows = list(range(first, first + len(keys)))
            (table.assign if replace_all else table.insert)(keys, rows)
            if replace_all:
                resource.entries.clear()
                resource.waiting.clear()
                resource.forget_removed()
            age = resource.age
            resource.write(zip(keys, rows, strict=True))
            # Rows that are assigned start at the table's age, and do not add to it.
            resource.age = age if replace_all else resource.age

    @rule(choice=choices, numbers=key_numbers)
    def remove(self, choice, numbers):
        if found := self.table(choice, numbers):
            table, resource, keys = found
            table.remove(keys)
            for key in keys:
                resource.entries.pop(key, None)
            resource.forget_removed()

    @rule(choice=choices, numbers=key_numbers, delta=values)
    def add(self, choice, numbers, delta):
        if found := self.table(choice, numbers):
            table, resource, keys = found
            table.add(keys, [delta] * len(keys))
            sums = {key: resource.entries.get(key, 0) + delta * keys.count(key) for key in keys}
            resource.write((key, sums[key]) for key in keys)

    @rule(choice=choices, numbers=key_numbers, gradient=values, in_a_batch=st.booleans())
    def step(self, choice, numbers, gradient, in_a_batch):
        if not (found := self.table(choice, numbers)):
            return
        table, resource, keys = found
        gradients = [gradient] * len(keys)
        if resource.velocities is None:
            fails(tt.FailedPreconditionError, table.apply_gradients, keys, gradients)
            table.configure(optimizer=MOMENTUM)
            resource.velocities = {}
        if in_a_batch:
            self.client.batch().apply_gradients(table, keys, gradients).run()
        else:
            table.apply_gradients(keys, gradients)
        velocities, keys = resource.velocities, resource.admitted(keys)
        velocities |= {key: velocities.get(key, 0) + gradient * keys.count(key) for key in keys}
        resource.write([(key, resource.entries.get(key, 0) - velocities[key]) for key in keys])

    @rule(choice=choices, writes=st.lists(st.tuples(key_numbers, values), min_size=2, max_size=5))
    def add_from_many_threads(self, choice, writes):
        # Sums are the same in any order, but evictions are not.
        if not (found := self.table(choice, [])) or found[1].max_rows:
            return
        table, resource, _ = found
        adds = [([KEYS[resource.key_dtype][n] for n in ns], delta) for ns, delta in writes]
        with ThreadPoolExecutor(len(adds)) as threads:
            list(threads.map(lambda add: table.add(add[0], [add[1]] * len(add[0])), adds))
        for keys, delta in adds:
            resource.write([(k, resource.entries.get(k, 0) + delta * keys.count(k)) for k in keys])

    @rule(choice=choices, admit_after=st.sampled_from([None, 2, 3]), numbers=key_numbers)
    def configure_admission(self, choice, admit_after, numbers):
        if found := self.table(choice, []):
            table, resource, _ = found
            table.configure(admit_after=admit_after)
            resource.admit_after = admit_after
            resource.waiting = resource.waiting if admit_after else {}
            self.step(choice, numbers, 1, in_a_batch=False)

    @rule(
        choice=choices,
        max_rows=st.sampled_from([None, 2, 5]),
        clears=st.booleans(),
        evict=st.sampled_from(["least_frequent", "oldest"]),
    )
    def configure(self, choice, max_rows, clears, evict="oldest"):
        if found := self.table(choice, []):
            table, resource, _ = found
            # Rows that were written without a limit have no order among themselves.
            if max_rows and not resource.max_rows:
                table.configure(max_rows=99, evict="oldest")
                table.insert(list(resource.entries), list(resource.entries.values()))
            table.configure(
                max_rows=max_rows, evict=evict, **({"optimizer": None} if clears else {})
            )
            first = dict.fromkeys(resource.entries, frequency.first_score(resource.age))
            is_scored = max_rows and evict == "least_frequent"
            resource.scores = first | (resource.scores or {}) if is_scored else None
            resource.max_rows = max_rows
            resource.velocities = None if clears else resource.velocities
            resource.write([])

    @rule(choice=choices)
    def copy(self, choice):
        if found := self.table(choice, []):
            table, resource, _ = found
            self.adopt(
                table.copy(mutable=True), "table", None, resource.key_dtype, resource.entries
            )
            twin = self.held[-1].pinned
            vars(twin).update(copy.deepcopy(vars(resource)), uid=twin.uid)

    @rule(choice=choices, numbers=key_numbers)
    def refused_insert(self, choice, numbers):
        if found := self.table(choice, numbers):
            table, _, keys = found
            fails(tt.InvalidArgumentError, table.insert, keys, [1] * (len(keys) + 1))

    @rule(choice=choices)
    def follow(self, choice):
        held, resource = self.pick(choice, "table")
        if resource:
            assert held.follower.catch_up(held.handle) == resource.entries
        else:
            fails(tt.NotFoundError, held.follower.catch_up, held.handle)

    # Maps

    @rule(choice=choices, key=map_keys, value=values, overwrite=st.booleans())
    def map_insert(self, choice, key, value, overwrite):
        held, resource = self.pick(choice, "map")
        if not resource:
            fails(tt.NotFoundError, held.handle.insert, key, value)
            return
        stores = overwrite or identity(key) not in resource.entries
        assert held.handle.insert(key, value, overwrite=overwrite) == stores
        if stores:
            resource.entries[identity(key)] = value

    @rule(choice=choices, key=map_keys)
    def map_erase(self, choice, key):
        held, resource = self.pick(choice, "map")
        if resource and identity(key) in resource.entries:
            assert held.handle.lookup(key) == resource.entries.pop(identity(key))
            held.handle.erase(key)
        else:
            error = tt.InvalidArgumentError if resource else tt.NotFoundError
            fails(error, held.handle.erase, key)

    @rule(choice=choices, which=st.integers(0, 2), key=map_keys, writer=st.integers(0, 2))
    def map_copy(self, choice, which, key, writer):
        held, resource = self.pick(choice, "map")
        name = [None, *NAMES["map"]][which]
        if not resource:
            fails(tt.NotFoundError, held.handle.copy, name)
        elif name in self.names:
            fails(tt.AlreadyExistsError, held.handle.copy, name)
        else:
            self.adopt(held.handle.copy(name), "map", name, entries=resource.entries)
            # Left to chance, a write would seldom land on one of the two while they share.
            if written := [held, self.held[-1], None][writer]:
                entries = self.resolve(written).entries
                entries[identity(key)] = entries.get(identity(key), 0) + 1
                written.handle.insert(key, entries[identity(key)])

    @rule(first=choices, second=choices)
    def map_add(self, first, second):
        (left, mine), (right, theirs) = self.pick(first, "map"), self.pick(second, "map")
        if not (mine and theirs):
            fails(tt.NotFoundError, left.handle.add, right.handle)
            return
        sums = {key: mine.entries.get(key, 0) + value for key, value in theirs.entries.items()}
        self.adopt(left.handle.add(right.handle), "map", None, entries=mine.entries | sums)

    # What must hold after every step

    @invariant()
    def the_names_mean_what_the_model_says(self):
        listed = {info.name: info.uid for info in self.client.list_resources()}
        assert listed == {name: resource.uid for name, resource in self.names.items()}

    @invariant()
    def each_handle_reaches_its_resource_or_nothing(self):
        reached = {}
        # The first table's follower never lags, and the others do.
        self.follow(0)
        for held in self.held:
            if not (resource := self.resolve(held)):
                fails(tt.NotFoundError, held.handle.info)
                continue
            info = held.handle.info()
            assert (info.uid, info.size) == (resource.uid, len(resource.entries))
            assert info.refcount == self.refcount(resource)
            reached[resource] = held.handle
        for resource, handle in reached.items():
            check_contents(handle, resource)


def check_contents(handle, resource):
    entries = resource.entries
    if resource.key_dtype is None:
        assert {identity(key): value.item() for key, value in handle.items()} == entries
        return
    keys, rows = handle.export()
    assert sorted(zip(keys.tolist(), rows.tolist(), strict=True)) == sorted(entries.items())
    every_key = KEYS[resource.key_dtype]
    rows, found = handle.find_with_mask(every_key, 1000)
    assert rows.tolist() == [entries.get(key, 1000) for key in every_key]
    assert found.tolist() == [key in entries for key in every_key]
