"""What stands for an earlier step's result among the arguments of a batch's step."""

from __future__ import annotations

from dataclasses import dataclass

from tensortable._arguments import checked_integer
from tensortable_core.parameters import bad_argument


@dataclass(frozen=True, slots=True)
class Previous:
    """In a batch, keys or ids that are the result of an earlier step.

    `step` indexes the steps so far as it would a list, so the default is the step just before.
    `field` chooses one field of a result that has several. Of `find_with_mask` it takes the values.
    """

    step: int = -1
    field: str | None = None

    def __post_init__(self) -> None:
        if type(self.step) is not int:
            object.__setattr__(self, "step", checked_integer(self.step, "the step of Previous"))
        if self.field is not None and not (isinstance(self.field, str) and self.field):
            raise bad_argument("the field of Previous", "a field's name", self.field)
