"""The AUTH file, which keeps a lost setting from opening a protected directory to everyone."""

from __future__ import annotations

from dataclasses import dataclass

from tensortable_core.errors import FailedPreconditionError, Reason
from tensortable_server.storage.directory import DataDirectory
from tensortable_server.storage.volume import reading, shown

_AUTH = "AUTH"
TOKENS, CLIENT_CERTIFICATES = "tokens", "client certificates"


@dataclass(frozen=True)
class Auth:
    """What a server demands of its clients, and whether that may be less than it was before."""

    demands: frozenset[str]
    may_drop: bool


def check_auth(directory: DataDirectory, auth: Auth) -> None:
    """Raises if the directory was last served with a demand that the server now lacks."""
    dropped = _recorded(directory) - auth.demands
    if dropped and not auth.may_drop:
        # A line that is not understood is a demand too, so damage never opens a directory.
        known = " and ".join(sorted(dropped & {TOKENS, CLIENT_CERTIFICATES}))
        raise FailedPreconditionError(
            f"the directory {shown(directory.path)} was served with {known or 'authentication'}, "
            "which this server does not demand. Restore that setting, or start once with "
            "--drop-auth (drop_auth=True) to serve it without",
            Reason.INSECURE,
        )


def record_auth(directory: DataDirectory, auth: Auth) -> None:
    if _recorded(directory) != auth.demands:
        directory.install(_AUTH, "".join(f"{each}\n" for each in sorted(auth.demands)))


def _recorded(directory: DataDirectory) -> set[str]:
    path = directory.path / _AUTH
    with reading(path):
        return set(path.read_text(errors="replace").splitlines()) if path.exists() else set()
