"""How much data and time a run takes."""

from dataclasses import dataclass, replace


@dataclass(frozen=True)
class Scale:
    rows: int = 1_000_000
    rows_of_each_feature: int = 100_000
    # Those of a wide table, which is compared with one of a tenth as many.
    columns: int = 4000
    # The keys in a call.
    few: int = 64
    usual: int = 4096
    many: int = 65_536
    crowd: int = 32
    rounds: int = 10
    round_seconds: float = 0.1
    # How often a slow event, such as a snapshot, is brought about.
    repeats: int = 4


FULL = Scale()
# Shows that everything works. Its timings mean nothing.
SMALL = replace(
    FULL,
    rows=60_000,
    rows_of_each_feature=1000,
    columns=30,
    crowd=4,
    rounds=2,
    round_seconds=0.01,
    repeats=1,
)
