"""Which keys and signatures gRPC can use. Its TLS library takes fewer than Python's does.

`ssl` does not show these fields, so they are read here from DER that `ssl` has accepted.
"""

from __future__ import annotations

from datetime import UTC, datetime

_RSA = "1.2.840.113549.1.1.1"
_PSS = "1.2.840.113549.1.1.10"
_ELLIPTIC = "1.2.840.10045.2.1"
_KEY_NAMES = {
    _RSA: "RSA",
    _PSS: "RSA-PSS",
    "1.2.840.10040.4.1": "DSA",
    "1.3.101.112": "Ed25519",
    "1.3.101.113": "Ed448",
    "1.3.132.0.33": "P-224",
    "1.2.840.10045.3.1.7": "P-256",
    "1.3.132.0.34": "P-384",
    "1.3.132.0.35": "P-521",
    "1.3.132.0.10": "secp256k1",
}
HANDSHAKE_KEYS = ("RSA", "P-256", "P-384")
ISSUER_KEYS = (*HANDSHAKE_KEYS, "P-224", "P-521", "Ed25519")
_MAX_EXPONENT_BITS = 33
# RSA and ECDSA with SHA-1 or SHA-2, and Ed25519.
_SIGNATURES = {
    *(f"1.2.840.113549.1.1.{last}" for last in (5, 11, 12, 13, 14)),
    *(f"1.2.840.10045.4.{last}" for last in ("1", "3.1", "3.2", "3.3", "3.4")),
    "1.3.101.112",
}
# SHA-256, SHA-384 and SHA-512, each with the one length of salt that gRPC takes.
_PSS_SALTS = {f"2.16.840.1.101.3.4.2.{last}": salt for last, salt in ((1, 32), (2, 48), (3, 64))}
_INTEGER, _OID, _UTC_TIME, _VERSION, _PSS_HASH, _PSS_SALT = 0x02, 0x06, 0x17, 0xA0, 0xA0, 0xA2


class Certificate:
    """The fields of a DER certificate that decide whether gRPC can use it."""

    def __init__(self, der: bytes) -> None:
        fields = [body for tag, body in _items(_first(_first(der))) if tag != _VERSION]
        _, self._signature, issuer, self._validity, subject, self._key = fields[:6]
        self.is_self_signed = issuer == subject

    @property
    def key_kind(self) -> str:
        (_, algorithm), (_, bits) = _items(self._key)
        (_, kind), *parameters = _items(algorithm)
        name = _dotted(kind)
        if name == _ELLIPTIC:
            tag, curve = parameters[0]
            name = _dotted(curve) if tag == _OID else "an unnamed curve"
        elif name == _RSA:
            _, (_, exponent) = _items(_first(bits[1:]))
            if int.from_bytes(exponent).bit_length() > _MAX_EXPONENT_BITS:
                return f"RSA with an exponent of over {_MAX_EXPONENT_BITS} bits"
        return _KEY_NAMES.get(name, name)

    @property
    def has_usable_signature(self) -> bool:
        (_, kind), *parameters = _items(self._signature)
        if _dotted(kind) != _PSS:
            return _dotted(kind) in _SIGNATURES
        given = dict(_items(parameters[0][1])) if parameters else {}
        if not {_PSS_HASH, _PSS_SALT} <= given.keys():
            return False
        digest = _dotted(_first(_first(given[_PSS_HASH])))
        return _PSS_SALTS.get(digest) == int.from_bytes(_first(given[_PSS_SALT]))

    @property
    def validity(self) -> tuple[datetime, datetime]:
        start, end = (_instant(tag, body.decode()) for tag, body in _items(self._validity))
        return start, end


def has_extra_primes(rsa_private_key: bytes) -> bool:
    """Whether an RSA key in PKCS #8 or PKCS #1 has more than two primes."""
    (_, version), (tag, _), (_, inner), *_ = _items(_first(rsa_private_key))
    return any(version if tag == _INTEGER else _first(_first(inner)))


def _items(data: bytes) -> list[tuple[int, bytes]]:
    """Splits concatenated DER values into the tag and the contents of each."""
    items, position = [], 0
    while position < len(data):
        tag, length = data[position : position + 2]
        position += 2
        if length > 0x7F:
            start, position = position, position + (length & 0x7F)
            length = int.from_bytes(data[start:position])
        items.append((tag, data[position : position + length]))
        position += length
    return items


def _first(data: bytes) -> bytes:
    return _items(data)[0][1]


def _dotted(oid: bytes) -> str:
    """Formats an object identifier, such as "1.3.101.112"."""
    arcs, arc = [], 0
    for byte in oid:
        arc = arc << 7 | byte & 0x7F
        if byte < 0x80:
            arcs.append(arc)
            arc = 0
    top = min(arcs[0] // 40, 2)
    return ".".join(map(str, (top, arcs[0] - 40 * top, *arcs[1:])))


def _instant(tag: int, text: str) -> datetime:
    century = ("19" if text >= "50" else "20") if tag == _UTC_TIME else ""
    return datetime.strptime(century + text, "%Y%m%d%H%M%SZ").replace(tzinfo=UTC)
