"""The call that writes a table or an embedding to a file."""

from __future__ import annotations

from tensortable._handles.handle import Handle


class Saving(Handle):
    pass
