"""Clients and faults for the simulated nodes, and the checks on what the clients see."""

import asyncio
import contextlib
import itertools
import random
from collections import Counter
from dataclasses import replace

from tensortable_core.errors import TensorTableError
from tensortable_server.replication.messages import ReplicaSet
from tests.server.replication.simulated_world import Network, Node, VirtualLoop

# The longest that calls may stall when one node fails.
MAX_STALL_SECONDS = 10


class WrongAnswerError(AssertionError):
    pass


class StallError(AssertionError):
    pass


class Simulation(Network):
    def __init__(self, seed, count):
        names = "abcde"[:count]
        replicas = ReplicaSet(names[0], tuple(names[1:]), (), 0, 0, min_copies=(count + 1) // 2)
        super().__init__(random.Random(seed), replicas)
        self.seed = seed
        # The writes that have been acknowledged or read, in their order.
        self.seen = ()
        self.acknowledged_at = self.longest_stall = 0.0
        self.faults = Counter()
        # The longest stall of each fault that came alone.
        self.stalls = []
        self._ids = itertools.count()

    def violate(self, problem, kind=WrongAnswerError):
        self.failures.append(kind(f"seed {self.seed}, at {self.now:.2f} s: {problem}"))

    def observe(self, process, what):
        """A call takes effect at this instant, so it must show all that any earlier one did."""
        writes, seen = process.log.writes, self.seen
        if writes[: len(seen)] != seen:
            self.violate(f"{what} on {process.node.name} lacks a write that was seen before")
        elif len(writes) > len(seen):
            if len(set(writes)) < len(writes):
                self.violate("a write was applied twice")
            self.seen = writes
            self.read_everywhere()

    def read_everywhere(self):
        for node in self.nodes.values():
            if (process := node.process) and process.replica and process.log.timeline:
                with contextlib.suppress(TensorTableError):
                    process.replica.check_readable()
                    self.observe(process, "a read")

    async def keep_writing(self):
        """Retries each write until it is acknowledged, now and then on the wrong node."""
        while True:
            write, replaces = next(self._ids), self.rng.random() < 0.03
            while not await self._try_write(write, replaces):
                await asyncio.sleep(0.2)
            self.longest_stall = max(self.longest_stall, self.now - self.acknowledged_at)
            self.acknowledged_at = self.now
            await asyncio.sleep(self.rng.expovariate(3))

    async def _try_write(self, write, replaces):
        self.read_everywhere()
        is_stale = self.rng.random() < 0.2
        name = self.rng.choice([*self.nodes]) if is_stale else self.replicas.primary
        if (process := self.nodes[name].process) is None:
            return False
        call = self.start(process.serve(lambda it: it.write(write, replaces=replaces)))
        await asyncio.wait([call], timeout=1)
        return call.done() and call.result() is None

    @property
    def holders(self):
        return [self.nodes[name] for name in (self.replicas.primary, *self.replicas.followers)]

    @property
    def is_whole(self):
        """Whether every replica is in sync, and the primary knows it and has just taken a write."""
        replicas, process = self.replicas, self.holders[0].process
        return (
            len(replicas.in_sync) == len(replicas.followers)
            and all(it.process and it.disk.timeline for it in self.holders)
            and process.replica is not None
            and process.replica.replicas.revision == replicas.revision
            and self.now - self.acknowledged_at < 0.5
        )

    async def recover(self):
        deadline = self.now + 90
        await asyncio.sleep(0.5)
        while not self.is_whole and not self.failures:
            if self.now > deadline:
                self.violate(f"the shard did not recover: {self.replicas}", StallError)
            await asyncio.sleep(0.25)

    @contextlib.contextmanager
    def _cutting(self, pairs):
        self.cuts += pairs
        yield
        for pair in pairs:
            self.cuts.remove(pair)

    def _links(self, node, others):
        return [(node.name, it) for it in others] + [(it, node.name) for it in others]

    async def crash(self, node, seconds):
        node.crash()
        await asyncio.sleep(seconds)
        node.start()

    async def stop(self, node, seconds):
        if node.process and node.process.replica:
            node.process.replica.leave()
        await asyncio.sleep(self.rng.uniform(0, 0.05))
        await self.crash(node, seconds)

    async def pause(self, node, seconds):
        if node.process:
            node.process.paused_until = self.now + seconds
        await asyncio.sleep(seconds)

    async def isolate(self, node, seconds):
        """The node may reach the others again well before it reaches etcd."""
        with self._cutting(self._links(node, ["etcd"])):
            await self.cut_from_peers(node, seconds)
            await asyncio.sleep(self.rng.choice([0, 2]))

    async def cut_from_peers(self, node, seconds):
        with self._cutting(self._links(node, self.nodes)):
            await asyncio.sleep(seconds)

    async def cut_from_etcd(self, node, seconds):
        with self._cutting(self._links(node, ["etcd"])):
            await asyncio.sleep(seconds)

    async def cut_one_way(self, node, seconds):
        with self._cutting([self.rng.choice(self._links(node, [*self.nodes, "etcd"]))]):
            await asyncio.sleep(seconds)

    async def stop_etcd(self, node, seconds):
        with self._cutting([pair for it in self.holders for pair in self._links(it, ["etcd"])]):
            await asyncio.sleep(seconds)

    async def garble(self, node, seconds):
        self.noise = self.rng.uniform(0.02, 0.3)
        await asyncio.sleep(seconds)
        self.noise = 0.0

    async def fill_disk(self, node, seconds):
        node.disk.is_full = True
        await asyncio.sleep(seconds)
        node.disk.is_full = False

    async def fail_disk(self, node, seconds):
        if node.process:
            node.process.log.is_writable = False
        await asyncio.sleep(seconds)
        await self.crash(node, 0.1)

    async def hand_over(self, node, seconds):
        if node.name in self.replicas.followers:
            self.store(replace(self.replicas, successor=node.name))
        await asyncio.sleep(seconds)

    async def crash_all(self, node, seconds):
        await asyncio.gather(*(self.crash(it, self.rng.uniform(0, seconds)) for it in self.holders))

    async def damage(self, node, seconds):
        node.crash()
        node.disk.timeline = None
        await self.crash(node, seconds)

    async def wipe(self, node, seconds):
        """A new node takes the place of this one, once the shard has another primary."""
        node.crash()
        await asyncio.sleep(seconds)
        await self._rebuild_elsewhere(node)
        self._remove(node)

    async def _rebuild_elsewhere(self, node):
        while node.name in (self.replicas.primary, *self.replicas.in_sync) and not self.failures:
            await asyncio.sleep(0.25)
        name = f"{node.name[0]}{next(self._ids)}"
        self.nodes[name] = Node(self, name)
        self.members.add(name)
        followers = tuple(name if it == node.name else it for it in self.replicas.followers)
        self.store(replace(self.replicas, followers=followers, successor=""))
        self.nodes[name].start()

    def _remove(self, node):
        node.crash()
        self.members.remove(node.name)
        for each in self.nodes.values():
            each.disk.peers.discard(node.name)

    async def restore_etcd(self, node, seconds):
        """Puts back the set from before another fault, and then restarts the nodes one by one."""
        snapshot = self.replicas
        await self.isolate(node, seconds)
        self.restore(snapshot, self.members)
        for each in self.rng.sample(self.holders, len(self.holders)):
            await self.crash(each, self.rng.uniform(0, 7))

    async def restore_etcd_after_changes(self, node, seconds):
        """Puts back a set that has since changed much. The nodes that know least start first."""
        usual, members, first = self.replicas, set(self.members), self.holders
        snapshot = await self.rng.choice(self._outdatings)()
        for each in self.nodes.values():
            each.crash()
        await asyncio.sleep(8)
        self.restore(snapshot, members)
        later = [self.nodes[name] for name in sorted(self.members - members)]
        for each in [*first, *later]:
            each.start()
            await asyncio.sleep(self.rng.uniform(0, 8))
        await self.recover()
        surplus = self.holders[len(first) :]
        kept = self.replicas.followers[: len(first) - 1]
        self.store(
            replace(self.replicas, followers=kept, in_sync=kept, min_copies=usual.min_copies)
        )
        for each in surplus:
            self._remove(each)

    @property
    def _outdatings(self):
        """Each takes a snapshot, and then has writes acknowledged that its first nodes lack."""
        return [self._rebuild_all, self._lower_min_copies, self._rejoin, self._gain_followers]

    async def _rebuild_all(self):
        snapshot = self.replicas
        for node in self.holders:
            node.crash()
            await self._rebuild_elsewhere(node)
            await self.recover()
        return snapshot

    async def _lower_min_copies(self):
        snapshot = self.replicas
        self.store(replace(snapshot, min_copies=1))
        await self._write_without(self.holders[:-1])
        return snapshot

    async def _rejoin(self):
        """At the snapshot, only the primary was in sync."""
        snapshot = replace(self.replicas, in_sync=())
        await self._write_without(self.holders[:1])
        return snapshot

    async def _gain_followers(self):
        snapshot = ReplicaSet(self.replicas.primary, (), (), 0, 0)
        await self._write_without(self.holders[:1])
        return snapshot

    async def _write_without(self, nodes):
        for node in nodes:
            node.crash()
        await asyncio.sleep(15)

    async def restore_etcd_unnoticed(self, node, seconds):
        """Puts back a copy of etcd's files from before a crash. That node starts first."""
        snapshot = self.replicas
        node.crash()
        await asyncio.sleep(seconds)
        for each in self.holders:
            each.crash()
        # No message outlives the restore.
        await asyncio.sleep(8)
        self.replicas = snapshot
        for each in [node, *self.rng.sample(self.holders, len(self.holders))]:
            each.start()
            await asyncio.sleep(self.rng.uniform(0, 12))

    async def _inject(self, fault, node, after=0.0):
        await asyncio.sleep(after)
        self.faults[fault.__name__] += 1
        await fault(node, self.rng.choice([0.3, 1.5, 2.5, 4, 12]) * self.rng.uniform(0.7, 1.3))

    async def run(self, rounds, only):
        """Each round has one fault, whose stall is bounded, or several at once."""
        single = [self.crash, self.pause, self.isolate, self.cut_from_peers, self.cut_from_etcd]
        single += [self.stop, self.stop_etcd, self.fill_disk, self.fail_disk, self.hand_over]
        mixed = [*single, self.cut_one_way, self.garble, self.garble, self.crash_all]
        for node in self.nodes.values():
            node.start()
        for _ in range(2):
            self.start(self.keep_writing())
        await self.recover()
        for _ in range(rounds):
            victim, kind = self.rng.choice([self.holders[0], *self.holders]), self.rng.random()
            if only:
                await self._inject(getattr(self, only), victim)
            elif kind < 0.3:
                self.longest_stall = 0.0
                await self._inject(
                    fault := self.rng.choice([*single, self.damage, self.wipe]), victim
                )
                await self.recover()
                self.stalls.append(self.longest_stall)
                if self.longest_stall > MAX_STALL_SECONDS:
                    problem = f"{fault.__name__} stalled writes for {self.longest_stall:.1f} s"
                    self.violate(problem, StallError)
            elif kind < 0.34:
                await self._inject(self.restore_etcd, victim)
            elif kind < 0.38:
                await self._inject(self.restore_etcd_unnoticed, victim)
            elif kind < 0.42:
                await self._inject(self.restore_etcd_after_changes, victim)
            else:
                faults = self.rng.choices(mixed, k=self.rng.randint(2, 5))
                await asyncio.gather(
                    *(
                        self._inject(it, self.rng.choice(self.holders), self.rng.uniform(0, 5))
                        for it in faults
                    )
                )
                # Late messages arrive within this time, so the next round's fault is alone.
                await asyncio.sleep(8)
            await self.recover()
            if self.failures:
                raise self.failures[0]


def simulate(seed, *, replicas=3, rounds=10, only=""):
    """Raises at the first violation, or else returns the simulation. `only` names a fault."""
    with asyncio.Runner(loop_factory=VirtualLoop) as runner:
        simulation = Simulation(seed, replicas)
        runner.run(simulation.run(rounds, only))
    return simulation
