"""Makes access tokens, and removes them from text so that no message or log repeats one."""

import re
import secrets
import string

_PREFIX = "tt_"
# 256 bits, which no search can find from their hash, so a slow hash would add nothing.
_CHARACTERS = 43
_TOKEN = re.compile(rf"{_PREFIX}[A-Za-z0-9]{{{_CHARACTERS}}}")


def new_token() -> str:
    alphabet = string.ascii_letters + string.digits
    return _PREFIX + "".join(secrets.choice(alphabet) for _ in range(_CHARACTERS))


def without_tokens(text: str) -> str:
    return _TOKEN.sub("<a token>", text)
