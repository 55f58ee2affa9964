"""Whether a resource that has a name is the one that a find-or-create asks for."""

from collections.abc import Mapping
from dataclasses import is_dataclass, replace

from tensortable_core.errors import InvalidArgumentError, Reason, quoted
from tensortable_core.settings import NO_SETTINGS, Settings
from tensortable_core.spec import Spec


def differences(found: Spec, now: Settings, asked: Spec) -> dict[str, tuple[object, object]]:
    """What keeps a resource from being the one asked for: by name, its value and the other.

    `now` are its settings. A job that restarts asks for what it did at first, whatever has been
    configured or added since, so that matches too.
    """
    found = found.before_adding_fields(len(asked.fields))
    bare = [replace(each, initializer=None, settings=NO_SETTINGS) for each in (found, asked)]
    if bare[0] != bare[1]:
        return {"": (bare[0], bare[1])}
    differing: dict[str, tuple[object, object]] = {}
    if asked.initializer not in found.first_initializer:
        differing |= _differing("initializer", found.initializer, asked.initializer)
    if asked.settings != found.settings:
        for name, value in vars(now).items():
            differing |= _differing(name, value, getattr(asked.settings, name))
    return differing


def _differing(name: str, found: object, asked: object) -> dict[str, tuple[object, object]]:
    """Of two optimizers or initializers of one class, it gives only the parameters that differ."""
    pairs = {name: (found, asked)}
    if type(found) is type(asked) and is_dataclass(found):
        pairs = {f"{name}.{part}": (it, getattr(asked, part)) for part, it in vars(found).items()}
    return {name: pair for name, pair in pairs.items() if pair[0] != pair[1]}


def check_matches(container: str, name: str, pairs: Mapping[str, tuple[object, object]]) -> None:
    """Raises an error that names those of the pairs whose two values differ, if any do."""
    if differing := {what: pair for what, pair in pairs.items() if pair[0] != pair[1]}:
        found, asked = (
            ", ".join(
                f"{what}={it[side]}" if what else f"a {it[side]}" for what, it in differing.items()
            )
            for side in (0, 1)
        )
        raise InvalidArgumentError(
            f"{quoted(name)} in container {quoted(container)} already exists "
            f"{'as' if '' in differing else 'with'} {found}; asked for {asked}",
            Reason.SPEC_MISMATCH,
        )
