"""Lets `-7` be an argument, while a misspelt option is still an error and never a key."""

import re
from typing import Any

from typer.core import TyperCommand, TyperOption

_OPTION = re.compile(r"-[^0-9]")


class TakesNegativeNumbers(TyperCommand):
    """A command that moves its arguments after `--` before they are parsed."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        with_value = {
            spelling
            for parameter in self.params
            if isinstance(parameter, TyperOption) and not parameter.is_flag
            for spelling in parameter.opts
        }
        options: list[str] = []
        arguments: list[str] = []
        words = iter(args)
        for word in words:
            if word == "--":
                arguments.extend(words)
            elif word in with_value:
                if (value := next(words, None)) is None:
                    # The parser reports the missing value.
                    return super().parse_args(ctx, [word])
                options += [word, value]
            else:
                (options if _OPTION.match(word) else arguments).append(word)
        return super().parse_args(ctx, [*options, "--", *arguments])
