"""The ids by which a server knows a retry from a new write."""

import secrets

from tensortable_core.proto.resource_pb2 import WriteId


class WriteIds:
    """A write borrows one for all its attempts, so a writer never has two under way."""

    def __init__(self) -> None:
        # Each is the id of its writer's latest write.
        self._idle: list[WriteId] = []
        self.give_back = self._idle.append

    def borrow(self) -> WriteId:
        try:
            latest = self._idle.pop()
        except IndexError:
            return WriteId(writer=secrets.token_bytes(16), sequence=1)
        return WriteId(writer=latest.writer, sequence=latest.sequence + 1)
