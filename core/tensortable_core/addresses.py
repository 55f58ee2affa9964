"""Parses and checks server addresses."""

import ipaddress
import re

from tensortable_core.errors import InvalidArgumentError, Reason, quoted
from tensortable_core.names import is_encodable

DEFAULT_ADDRESS = "127.0.0.1:7433"
# Starts the address of a unix socket that has a name and no file, which only Linux has.
ABSTRACT = "unix-abstract:"
_ADDRESS = re.compile(r"unix:[^\0]+|([\w.-]+|\[[0-9A-Fa-f:.]+(%\w+)?\]):(?P<port>[0-9]{1,5})")


def checked_address(address: object) -> str:
    if isinstance(address, str) and is_encodable(address):
        match = _ADDRESS.fullmatch(address)
        if match and int(match["port"] or 0) < 1 << 16:
            return address
    raise InvalidArgumentError(
        f"an address must be host:port or unix:path; got {quoted(address)}", Reason.BAD_ARGUMENT
    )


def split_addresses(given: str) -> list[str]:
    """Splits a list of addresses at its commas. One socket's path may contain commas."""
    parts = [part.strip() for part in given.split(",")]
    return parts if len(parts) > 1 and all(map(_ADDRESS.fullmatch, parts)) else [given]


def is_unix(address: str) -> bool:
    return address.startswith(("unix:", ABSTRACT))


def socket_path(address: str) -> str:
    """What `socket` takes for a unix socket's address."""
    return "\0" * address.startswith(ABSTRACT) + address.partition(":")[2]


def host_and_port(address: str) -> tuple[str, int]:
    host, _, port = address.rpartition(":")
    return host.strip("[]"), int(port)


def is_loopback(address: str) -> bool:
    """Whether traffic to this host:port or socket stays on this machine."""
    host = address.rpartition(":")[0].strip("[]")
    if is_unix(address) or host.lower() == "localhost":
        return True
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        # Any other name could resolve to anything by the time that it is looked up.
        return False
