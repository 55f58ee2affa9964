"""Writes that reach a resource together, in a known order."""

import asyncio
import contextlib
import random
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import tensortable as tt
from tensortable_server import work
from tests.client.training.tables import floats, state_of
from tests.support.processes import PATIENCE


def outcome(call):
    """The call's result, or the reason of its error."""
    try:
        return call()
    except tt.TensorTableError as error:
        return error.reason


@contextlib.contextmanager
def queued(server, handles, calls):
    """Queues the calls in order behind the handles' write locks. Gives their futures."""
    resources = [server._service.catalog._by_uid[each.info().uid] for each in handles]
    loop, futures = work.shared_loop(), []
    for resource in resources:
        asyncio.run_coroutine_threadsafe(resource.write_lock.acquire(), loop).result()
    with ThreadPoolExecutor(len(calls)) as threads:
        try:
            deadline = time.monotonic() + PATIENCE
            for call in calls:
                futures.append(threads.submit(outcome, call))
                # A call that is refused for its arguments never reaches a queue.
                while sum(len(each.write_queue) for each in resources) < sum(
                    not future.done() for future in futures
                ):
                    assert time.monotonic() < deadline
                    time.sleep(0.001)
        finally:
            for resource in resources:
                loop.call_soon_threadsafe(resource.write_lock.release)
        yield futures


def together(server, handles, calls):
    """The outcomes of calls that all wait for their resources at once."""
    with queued(server, handles, calls) as futures:
        return [future.result() for future in futures]


def random_writes(rng, count, keys, actions=("apply_gradients", "add", "insert", "remove")):
    """Each is a function of a table of scalars. Their keys overlap and repeat."""

    def write(action, arguments, table):
        return getattr(table, action)(*arguments)

    writes = []
    for _ in range(count):
        action, chosen = rng.choice(actions), rng.choices(keys, k=rng.randrange(5))
        rows = [rng.uniform(-1, 1) for _ in chosen]
        writes.append(partial(write, action, (chosen,) if action == "remove" else (chosen, rows)))
    return writes


class GroupOfWrites:
    """Six writes to one table, and its state after none, one, two and so on, made one by one."""

    def __init__(self, client, **settings):
        self._options = {"optimizer": tt.Adam(0.1), **settings}
        actions = ["apply_gradients", "add", "insert"] + ["remove"] * ("max_rows" not in settings)
        actions += ["apply_gradients"] * 3 * ("admit_after" in settings)
        self.writes = random_writes(random.Random(1), 6, range(26, 36), actions)
        table = self.table(client, None)
        self.states = [state_of(table)]
        for write in self.writes:
            write(table)
            self.states.append(state_of(table))

    def table(self, client, name="t"):
        table = floats(client, name, **self._options)
        table.insert(range(30), range(30))
        return table

    def calls(self, table):
        return [partial(write, table) for write in self.writes]
