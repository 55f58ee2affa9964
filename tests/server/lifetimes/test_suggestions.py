"""The search for the name that was meant takes a bounded share of a server's time."""

import itertools

from tensortable_server.catalog import suggestions


class CountedNames(dict):
    scanned = 0

    def __iter__(self):
        for self.scanned, name in enumerate(super().__iter__(), 1):
            yield name


def test_one_slip_is_found_among_any_number_of_names_without_a_pass_over_them():
    names = CountedNames.fromkeys([*(f"table-{number}" for number in range(20_000)), "users"])
    for typed in ("user", "userss", "usres", "usars", "Users"):
        assert suggestions.Suggestions().nearest(typed, names) == "users"
    assert names.scanned == 500


def test_routine_misses_get_no_search_until_time_has_passed(monkeypatch):
    # Each search seems to take 30 ms.
    ticks, idle = itertools.count(0, 0.03), [0]
    monkeypatch.setattr(suggestions, "monotonic", lambda: next(ticks) + idle[0])
    search = suggestions.Suggestions()
    assert [search.nearest("user", ["users"]) for _ in range(8)] == ["users"] * 4 + [None] * 4
    idle[0] = 10
    assert search.nearest("user", ["users"]) == "users"
