"""The sizes that the client and the server agree on. docs/limits.md explains them."""

import re
from fractions import Fraction

KIB = 1 << 10
MIB = 1 << 20
GIB = 1 << 30

MAX_NAME_BYTES = 1024
MAX_KEY_BYTES = 16 * MIB
MAX_ROW_BYTES = GIB
MAX_RECORD_FIELDS = 4096
MAX_RANK = 32
MAX_TYPE_CHARACTERS = 256 * KIB
MAX_KEY_COLUMNS = 32
MAX_ELEMENTS = 1 << 40

# A write or an answer up to this size happens at one instant.
ATOMIC_BYTES = 64 * MIB
# Streams travel in parts of one or a few times this size, so that copying and sending overlap.
PART_BYTES = 512 * KIB
MAX_GRPC_MESSAGE_BYTES = 2 * ATOMIC_BYTES
MAX_TUNNEL_MESSAGE_BYTES = 16 * GIB
MAX_MESSAGE_FIELDS = 16 * MAX_RECORD_FIELDS
MAX_BATCH_STEPS = 4096
# The keys that a batch's steps take from earlier steps, which the server holds meanwhile.
MAX_LINKED_BYTES = 256 * MIB
# In one call on a map, each of whose entries takes Python's objects and time.
MAX_MAP_KEYS = 1 << 20
# Protobuf parses a request that has no tensors whole, into up to thirty times its size.
MAX_TENSORLESS_REQUEST_BYTES = 8 * MIB
MAX_PUBLISH_REQUEST_BYTES = 32 * MIB
MAX_ANSWER_BYTES = 64 * GIB
# The descriptions in one answer, each of which repeats its resource's specification.
MAX_LISTING_BYTES = 64 * MIB
# The rows that one call pools, as it cannot be stopped in the middle of a bag.
MAX_POOLED_BYTES = 64 * GIB
# Keys of the shape (n, 0) cost their sender nothing, whatever n is.
MAX_EMPTY_BAGS = 1 << 20
MAX_TOP_K = 1 << 16
# In one top_k: the queries times k, and the keys that it leaves out.
MAX_SEARCH_RESULTS = 1 << 22
MAX_EXCLUDED_KEYS = 1 << 22
# The bound on a matrix product's error, which keeps a search exact, grows with the width.
MAX_VECTOR_WIDTH = 1 << 16
# Rows of no bytes fill no memory or disk, which is what bounds other matrices.
MAX_EMPTY_ROWS = 1 << 32
# The parts that are written to one load, whether or not they are committed.
MAX_LOAD_PARTS = 500_000
MAX_SHARDS = 256
# A node sends this many new copies of mutable shards at a time, and this fast together.
MAX_REPAIRS = 4
REPAIR_BYTES_PER_SECOND = 100 * MIB
MAX_REPLICAS = 8

# The limits from here on apply to each server.
MAX_RESOURCES = 100_000
MAX_NAMES = 200_000
MAX_LEASES = 100_000
MAX_PINS = 1_000_000
MAX_WRITERS = 500_000
MAX_WRITER_BYTES = 64
# The total size of the replies that are kept for those writers' retries.
MAX_REPLY_BYTES = 256 * MIB
MAX_CALLS_IN_FLIGHT = 1024
# Each rank of a group keeps a call in flight until all have sent theirs.
MAX_RANKS = MAX_CALLS_IN_FLIGHT // 2
# Of those, the calls that a node is forwarding. Each has a thread, and needs calls to shards.
MAX_FORWARDED_CALLS = 128
# The calls of feeds, which are counted apart from the other calls in flight.
MAX_FOLLOWERS = 8192
# A reader that has caught up gets at most one response in this time, so writes share responses.
FEED_PACE_SECONDS = 0.005
# The size of a feed's response if the reader gives none, and the most that it may ask for.
DEFAULT_FEED_BYTES, MAX_FEED_BYTES = MIB, 16 * MIB
MAX_TUNNELS = 16_384
# How long a server keeps a tunnel that has no call, and a connection that has no stream.
IDLE_SECONDS = 120.0

# How long the server remembers a write, and so how long a client may retry it.
WRITE_MEMORY_SECONDS = 600.0


def format_bytes(count: float) -> str:
    """Formats a size, such as "1.5 MiB"."""
    for unit, size in (("TiB", 1024 * GIB), ("GiB", GIB), ("MiB", MIB), ("KiB", KIB)):
        if count >= size:
            return f"{count / size:.1f}".removesuffix(".0") + f" {unit}"
    return f"{count:.0f} B"


def parse_bytes(text: str) -> int | None:
    """Parses a size such as "8GiB", "1.5 GB" or "4096". "8g" is binary, as it is to Docker."""
    match = re.fullmatch(
        r"\s*([0-9]{1,20}(?:\.[0-9]{1,20})?)\s*(?:([kmgt])(i?b|i)?|b)?\s*", text.lower()
    )
    if not match:
        return None
    base: int = 1000 if match[3] == "b" else 1024
    return int(Fraction(match[1]) * base ** " kmgt".index(match[2] or " "))
