"""What a checkpoint's metadata holds beyond its columns. docs/saving.md describes it.

Users keep these files, so the names here, and those of the parameters, never change.
"""

from __future__ import annotations

from dataclasses import asdict, replace
from typing import Any, get_args

from tensortable._arguments import checked_flag, checked_integer
from tensortable_core.initializers import Initializer
from tensortable_core.optimizers import Optimizer
from tensortable_core.settings import Progress, Settings
from tensortable_core.spec import Spec


def describe(spec: Spec, progress: Progress, shards: int) -> dict[str, Any]:
    return {
        "mutable": spec.mutable,
        "initializer": _describe_rule(spec.initializer),
        # `create_table` compares these, whatever `configure` has done since.
        "created_with": _describe_settings(spec.settings),
        "settings": _describe_settings(progress.settings),
        "steps": progress.steps,
        "horizon": progress.horizon,
        "shards": shards,
    }


def restore(spec: Spec, described: dict[str, Any]) -> tuple[Spec, Progress, int]:
    spec = replace(
        spec,
        mutable=checked_flag(described["mutable"], "mutable"),
        initializer=_rule(described["initializer"], Initializer),
        settings=_settings(described["created_with"]),
    )
    settings = _settings(described["settings"])
    spec.check_settings(settings)
    steps, horizon = (
        checked_integer(described[name], name, least=0) for name in ("steps", "horizon")
    )
    shards = checked_integer(described.get("shards", 1), "shards", least=1)
    return spec, Progress(settings, steps, horizon), shards


def _describe_settings(settings: Settings) -> dict[str, Any]:
    return asdict(settings) | {"optimizer": _describe_rule(settings.optimizer)}


def _settings(described: dict[str, Any]) -> Settings:
    return Settings(**described | {"optimizer": _rule(described["optimizer"], Optimizer)})


def _describe_rule(rule: Initializer | Optimizer | None) -> dict[str, Any] | None:
    return None if rule is None else {"type": type(rule).__name__, **asdict(rule)}


def _rule(described: dict[str, Any] | None, family: Any) -> Any:
    if described is None:
        return None
    parameters = dict(described)
    classes = {each.__name__: each for each in get_args(family)}
    return classes[parameters.pop("type")](**parameters)
