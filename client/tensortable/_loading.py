"""The client's calls that read files."""

from __future__ import annotations

from tensortable._transport.session import Session


class Loading:
    _session: Session
    _container: str
