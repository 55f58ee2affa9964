"""Names a file or a DataFrame, and the options of its load, in messages."""

from tensortable_core.errors import InvalidArgumentError, Reason


class Origin:
    """Makes the errors about one source of rows."""

    def __init__(self, label: str, *, has_flags: bool = False) -> None:
        # Such as "the file 'a.csv'" or "the DataFrame".
        self.label = label
        # Whether the user gave the options on a command line.
        self.has_flags = has_flags

    def error(self, problem: str, place: int | str | None = None) -> InvalidArgumentError:
        """Makes a refusal. `place` is a line, counted from 1, or words such as "row 7"."""
        place = f"line {place}" if isinstance(place, int) else place
        where = f"{self.label}, {place}" if place else self.label
        return InvalidArgumentError(f"{where}: {problem}", Reason.BAD_FILE)

    def option(self, name: str, value: object = None) -> str:
        """Spells an option as this user would: blank_lines='keep' or --blank-lines keep."""
        if not self.has_flags:
            return f"{name}=" if value is None else f"{name}={value!r}"
        flag = name.replace("_", "-")
        if value is False:
            return f"--no-{flag}"
        return f"--{flag}" if value is None or value is True else f"--{flag} {value}"

    def bad_option(self, name: str, problem: str) -> InvalidArgumentError:
        message = f"{self.label}: {self.option(name)} {problem}"
        return InvalidArgumentError(message, Reason.BAD_ARGUMENT)
