"""Runs plans, blocking the calling thread."""

from __future__ import annotations

import traceback
from typing import TYPE_CHECKING, Any

from tensortable._plans.call import Call, Plan, T
from tensortable._plans.pins import Pins
from tensortable._plans.repeats import Repeat
from tensortable._plans.write_ids import WriteIds
from tensortable._transport.exchange import Exchange
from tensortable._transport.forks import gate
from tensortable._transport.interrupts import DeferredInterrupt
from tensortable._transport.link import FoundClusterError
from tensortable._transport.pool import LinkPool
from tensortable._transport.retries import Attempts, Deadline, LinkError
from tensortable_core.arrays import Numbers
from tensortable_core.errors import TensorTableError

if TYPE_CHECKING:
    from tensortable._cluster.router import Router

# Tidying up, such as ending a pin, never holds a caller for longer than this.
_OPTIONAL_CALL_SECONDS = 2.0


class Driver:
    def __init__(self, links: LinkPool, pins: Pins, *, wait: bool) -> None:
        self._links, self._pins, self._wait = links, pins, wait
        self._write_ids = WriteIds()
        self._router: Router | None = None
        if len(links.seeds) > 1:
            self._take_for_a_cluster()

    def run(self, plan: Plan[T], timeout: float) -> T:
        return self.run_until(plan, Deadline(timeout))

    def repeat(self, repeat: Repeat, keys: Numbers, deadline: Deadline) -> Numbers | None:
        """One try, on a link that is already open to a lone server."""
        with gate, DeferredInterrupt(deadline):
            if deadline.has_passed or (link := self._links.pop_idle(None)) is None:
                return None
            try:
                return link.repeat(repeat.request_start + keys.tobytes(), repeat.rows_in, deadline)
            finally:
                self._links.give_back(link)

    def run_until(self, plan: Plan[T], deadline: Deadline) -> T:
        try:
            call = next(plan)
            while True:
                try:
                    result = self._perform(call, deadline)
                except TensorTableError as error:
                    # Or it and its frames keep each other, and so the caller's arrays and
                    # pins, alive until the next garbage collection.
                    traceback.clear_frames(error.__traceback__)
                    call = plan.throw(error)
                else:
                    call = plan.send(result)
        except StopIteration as finished:
            value: T = finished.value
            return value
        finally:
            plan.close()

    def _perform(self, call: Call[Any], deadline: Deadline) -> Any:
        if call.is_optional:
            deadline = Deadline(_OPTIONAL_CALL_SECONDS)
        elif call.stepwise:
            deadline.renew()
        if (router := self._router) is None:
            try:
                return self._perform_alone(call, deadline)
            except FoundClusterError:
                router = self._take_for_a_cluster()
        return router.perform(call, deadline)

    def _take_for_a_cluster(self) -> Router:
        # Only now, as most clients never need it.
        from tensortable._cluster.router import Router

        router = Router(self._links, self._pins, self.run_until, wait=self._wait)
        self._router = self._router or router
        return self._router

    def _perform_alone(self, call: Call[Any], deadline: Deadline) -> Any:
        links = self._links
        attempts = Attempts(call, deadline, links.address, wait=self._wait)
        write_id = self._write_ids.borrow() if call.method.is_write else None
        try:
            while True:
                attempts.check_time()
                try:
                    with gate, DeferredInterrupt(deadline):
                        exchange = Exchange(links, None, call)
                        try:
                            exchange.send(write_id, deadline, attempts)
                            return exchange.receive(deadline, attempts)
                        finally:
                            exchange.close()
                except (LinkError, TensorTableError) as error:
                    attempts.note_failure(error)
                    links.check_open(attempts.doubt)
                    pause = attempts.pause_after(error)
                links.rest(pause, deadline)
        finally:
            if write_id:
                self._write_ids.give_back(write_id)
