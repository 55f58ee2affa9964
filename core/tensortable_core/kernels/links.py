"""The link by which a batch's step takes an earlier step's result as its keys."""

from __future__ import annotations

from collections.abc import Sequence

from tensortable_core import limits
from tensortable_core.arrays import Array, Shape, check_shape, concatenate
from tensortable_core.casts import cast_numbers
from tensortable_core.errors import InvalidArgumentError, Reason, ResourceExhaustedError, quoted
from tensortable_core.kernels.quantized_reads import QuantizedRead
from tensortable_core.kernels.reads import Read
from tensortable_core.spec import Kind, Spec
from tensortable_core.strings import Strings

# A key from an earlier step counts as at least this much, as it may be cast to a wider dtype.
LINKED_KEY_BYTES = 8


def check_earlier(step: int, count: int) -> None:
    """Raises unless `step` is one of the `count` steps before the one that names it."""
    if not 0 <= step < count:
        before = "it is the first" if not count else f"step {step} does not come before it"
        raise InvalidArgumentError(
            f"it takes its keys from an earlier step, but {before}", Reason.BAD_ARGUMENT
        )


def check_linked_size(nbytes: int) -> None:
    if nbytes > limits.MAX_LINKED_BYTES:
        raise ResourceExhaustedError(
            f"a batch's steps take at most {limits.format_bytes(limits.MAX_LINKED_BYTES)} of keys "
            "from earlier steps; use smaller batches",
            Reason.OVER_LIMIT,
        )


def keys_of_a_write() -> InvalidArgumentError:
    return InvalidArgumentError(
        "only a find, a lookup or a pool can take its keys from an earlier step",
        Reason.BAD_ARGUMENT,
    )


class Link:
    """Checks that a field of one step's result suits another step, and makes keys of it."""

    __slots__ = ("_cast", "field", "place", "step")

    def __init__(self, step: int, source: Read | None, name: str, spec: Spec) -> None:
        """`source` is that step's read, or None if it writes. `spec` is the one that takes keys."""
        self.step = step
        if source is None:
            raise self._refusal("applies gradients and has no result", Reason.BAD_ARGUMENT)
        fields = (source.whole if type(source) is QuantizedRead else source).fields
        # Which of the arrays in each part of the answer has the keys.
        self.place = 0
        if name or len(fields) > 1:
            self.place = self._place_of(name, [field.name for field in fields])
        self.field = field = fields[self.place]
        is_table, dtype = spec.kind is Kind.TABLE, field.dtype
        wants_text = is_table and spec.key_dtype.is_string
        if spec.key_type:
            raise self._refusal(f"cannot give the key columns {quoted(list(spec.key_names))}")
        if field.type:
            raise self._refusal(f"gives {field}, and keys cannot come from a nullable field")
        if not (dtype.is_string if wants_text else dtype.is_integer):
            wanted = spec.key_dtype if is_table else "integers"
            raise self._refusal(f"gives {dtype}; they must be {wanted}")
        is_cast = is_table and not wants_text and dtype is not spec.key_dtype
        self._cast = spec.key_dtype if is_cast else None

    def _place_of(self, name: str, names: list[str]) -> int:
        if name in names:
            return names.index(name)
        if not name:
            problem = f"gives the fields {quoted(names)}; name one of them"
        elif names[0]:
            problem = f"gives the fields {quoted(names)}, and not {quoted(name)}"
        else:
            problem = f"gives plain values, which have no field {quoted(name)}"
        raise self._refusal(problem, Reason.BAD_ARGUMENT)

    def _refusal(self, problem: str, reason: Reason = Reason.BAD_DTYPE) -> InvalidArgumentError:
        return InvalidArgumentError(f"its keys come from step {self.step}, which {problem}", reason)

    def check_uncast(self) -> None:
        if self._cast:
            raise self._refusal(
                f'gives {self.field.dtype}; they must be {self._cast}, as casting is "no"'
            )

    def keys(self, parts: Sequence[Array], source_shape: Shape) -> Array:
        """The keys, from the field's flat parts and the shape of the earlier step's own keys."""
        keys = parts[0] if len(parts) == 1 else concatenate(parts)
        if keys.shape != (shape := source_shape + self.field.shape):
            check_shape(shape, f"the result of step {self.step}")
            keys = keys.reshape(shape)
        if not self._cast:
            return keys
        assert not isinstance(keys, Strings)
        if not keys.size:
            return keys.astype(self._cast.numpy)
        return cast_numbers(keys, self._cast, f"keys from step {self.step}")
