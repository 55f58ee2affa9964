"""A server that demands tokens."""

from contextlib import ExitStack

import tensortable as tt
from tensortable_server import Server
from tensortable_server.access.token_edits import add_token
from tensortable_server.access.tokens import LEVELS
from tests.support.plain import Stubs


class Guarded(ExitStack):
    """What it makes is closed with it. `admin` is a client that may do anything."""

    def __init__(self, folder, **options):
        super().__init__()
        self.file = folder / "tokens"
        root = self.token({"*": "admin"})
        self.server = self.enter_context(Server(tokens=self.file, **options))
        self.admin = self.client(root)

    def token(self, grants, name=None):
        return add_token(self.file, {key: LEVELS[level] for key, level in grants.items()}, name)[1]

    def client(self, token, container="ours"):
        return self.enter_context(tt.connect(self.server.address, container=container, token=token))

    def stubs(self, token):
        return self.enter_context(Stubs(self.server.address, token))
