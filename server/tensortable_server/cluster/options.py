"""The options that say how a node reaches etcd, and how other nodes reach it."""

from __future__ import annotations

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeAlias
from urllib.parse import SplitResult, urlsplit

from tensortable_core.addresses import checked_address, is_loopback
from tensortable_core.errors import FailedPreconditionError, InvalidArgumentError, Reason, quoted
from tensortable_core.sharding import Sharding

_DEFAULT_PREFIX = "/tensortable"
_File: TypeAlias = str | os.PathLike[str]


@dataclass(frozen=True, kw_only=True)
class Cluster:
    """The options that make a `Server` a node of a cluster.

    `etcd` is one or more URLs, separated by commas. Their path, by default /tensortable, is the
    prefix of the cluster's keys. `advertise` is where clients and other nodes reach this one, and
    defaults to the address that it listens on. A node fetches replicas from the others with the
    token in `peer_token_file`, and checks their certificates against `peer_ca`. A new resource that
    is given no count of replicas gets the `default_replicas` of the node that places it.
    """

    etcd: str
    advertise: str | None = None
    etcd_ca: _File | None = None
    etcd_cert: _File | None = None
    etcd_key: _File | None = None
    etcd_user: str | None = None
    etcd_password: str | None = field(default=None, repr=False)
    peer_ca: _File | None = None
    peer_token_file: _File | None = None
    default_replicas: int = 1

    def __post_init__(self) -> None:
        if self.advertise is not None:
            checked_address(self.advertise)
        if type(self.default_replicas) is not int:
            raise _bad(f"default_replicas must be an integer; got {quoted(self.default_replicas)}")
        Sharding(replicas=self.default_replicas)
        EtcdOptions.of(self)
        checked_file(self.peer_ca)
        checked_file(self.peer_token_file)

    def check_suits(self, listen: str, *, has_tokens: bool, insecure: bool) -> None:
        """Raises if these options are unusable or unsafe with the server's other options."""
        host, _, port = (self.advertise or listen).rpartition(":")
        if host in ("0.0.0.0", "[::]") or (self.advertise and port == "0"):
            raise _bad(f"others cannot reach a node at {host}:{port}; advertise a host and a port")
        if has_tokens and self.peer_token_file is None:
            raise _bad("with tokens, a node needs a peer token file, to fetch replicas from others")
        for url in EtcdOptions.of(self).endpoints if self.etcd_password and not insecure else ():
            if url.scheme == "http" and not is_loopback(f"{url.hostname}:{url.port}"):
                raise FailedPreconditionError(
                    f"etcd's password would go to {url.netloc} in the clear. Use https://, or pass "
                    "--insecure (insecure=True) to allow that",
                    Reason.INSECURE,
                )


@dataclass(frozen=True)
class EtcdOptions:
    """The checked and parsed options for etcd."""

    endpoints: list[SplitResult]
    prefix: str
    ca: str | None
    cert: str | None
    key: str | None
    user: str | None
    password: str | None = field(repr=False)

    @staticmethod
    def of(cluster: Cluster) -> EtcdOptions:
        endpoints = [_checked_url(url.strip()) for url in str(cluster.etcd).split(",")]
        prefixes = {url.path.rstrip("/") or _DEFAULT_PREFIX for url in endpoints}
        files = [
            checked_file(each) for each in (cluster.etcd_ca, cluster.etcd_cert, cluster.etcd_key)
        ]
        if len(prefixes) > 1:
            raise _bad(f"etcd's URLs must have one path; got {quoted(sorted(prefixes))}")
        if bool(cluster.etcd_cert) != bool(cluster.etcd_key):
            raise _bad("etcd's client certificate and its key must be given together")
        if bool(cluster.etcd_user) != bool(cluster.etcd_password):
            raise _bad("etcd's user and password must be given together")
        if any(files) and any(url.scheme == "http" for url in endpoints):
            raise _bad("with certificates for etcd, its URLs must start with https://")
        ca, cert, key = files
        # The colon keeps the keys under /a/b from also being under /a.
        prefix = prefixes.pop() + ":"
        return EtcdOptions(
            endpoints, prefix, ca, cert, key, cluster.etcd_user, cluster.etcd_password
        )

    def __str__(self) -> str:
        return ",".join(url.geturl() for url in self.endpoints)


def _checked_url(text: str) -> SplitResult:
    if "@" in text:
        raise _bad("etcd's user and password have options of their own, and are not part of a URL")
    try:
        url = urlsplit(text)
        if url.scheme in ("http", "https") and url.hostname and url.port != 0:
            return url
    except ValueError:
        pass
    raise _bad(f"etcd's URL must be such as http://etcd:2379; got {quoted(text)}")


def checked_file(given: _File | None) -> str | None:
    """Returns the absolute path of a readable file, or None for None."""
    if given is None:
        return None
    path = Path(given).expanduser().absolute()
    if not (path.is_file() and os.access(path, os.R_OK)):
        raise InvalidArgumentError(f"cannot read the file {quoted(str(path))}", Reason.BAD_FILE)
    return str(path)


def _bad(problem: str) -> InvalidArgumentError:
    return InvalidArgumentError(problem, Reason.BAD_ARGUMENT)
