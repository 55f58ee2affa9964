"""Reads vocab.json, a JSON list of tokens, and the tokenizer.json of Hugging Face's tokenizers."""

from __future__ import annotations

import json
from typing import Any, TypeAlias

from tensortable._files.json_documents import read_document
from tensortable._files.numerals import fitted
from tensortable._files.options import Options
from tensortable._files.rows import Rows
from tensortable._files.source import Source
from tensortable._files.vocabularies import id_dtype
from tensortable_core.arrays import Array
from tensortable_core.dtypes import DType
from tensortable_core.errors import quoted
from tensortable_core.fields import Field
from tensortable_core.names import is_encodable
from tensortable_core.parameters import bad_argument
from tensortable_core.strings import Strings

_Entries: TypeAlias = list[tuple[Any, Any]]


class _Object:
    """A JSON object as its pairs, because a dict would hide a repeated token."""

    def __init__(self, pairs: _Entries) -> None:
        self.pairs = pairs

    def get(self, name: str) -> Any:
        return dict(self.pairs).get(name)

    def __repr__(self) -> str:
        return "an object"


def read_json_vocabulary(source: Source, options: Options) -> Rows:
    options.allow_only(source, "a JSON vocabulary", "key_dtype", "value_dtype", "encoding")
    key_dtype, dtype = options.key_dtype or DType.STR, id_dtype(options)
    if not key_dtype.is_string:
        raise bad_argument("key_dtype", "str or bytes for a JSON vocabulary", str(key_dtype))
    decoder = json.JSONDecoder(object_pairs_hook=_Object)
    entries = _entries(source, read_document(source, options.encoding, decoder))

    def place(position: int) -> str:
        return f"entry {position + 1}"

    def error(problem: str, position: int) -> Exception:
        return source.error(f"the id {problem}", place(position))

    for position, (token, number) in enumerate(entries):
        if not isinstance(token, str) or not is_encodable(token):
            raise source.error(
                f"expected a token of whole characters; found {quoted(token)}. A JSON file must "
                "be a vocabulary or a list of objects",
                place(position),
            )
        if type(number) is not int:
            raise error(f"of {quoted(token)} must be an integer; found {quoted(number)}", position)
    arrays: list[Array] = [
        Strings.from_bytes(key_dtype, [token.encode() for token, _ in entries]),
        fitted([number for _, number in entries], dtype, error),
    ]
    return Rows(options.table_spec(key_dtype, Field("", dtype)), lambda: iter([arrays]), place)


def _entries(source: Source, document: Any) -> _Entries:
    if isinstance(document, list):
        return [(token, number) for number, token in enumerate(document)]
    if not isinstance(document, _Object):
        raise source.error(f"expected tokens and their ids; found {quoted(document)}")
    if not isinstance(model := document.get("model"), _Object):
        return document.pairs
    vocabulary, added = model.get("vocab"), document.get("added_tokens") or []
    if isinstance(vocabulary, _Object):
        entries = vocabulary.pairs
    elif isinstance(vocabulary, list) and all(type(p) is list and p for p in vocabulary):
        # A Unigram model lists [token, score].
        entries = [(pair[0], number) for number, pair in enumerate(vocabulary)]
    else:
        raise source.error("it looks like a tokenizer.json, but has no vocabulary at model.vocab")
    if not isinstance(added, list) or not all(isinstance(token, _Object) for token in added):
        raise source.error("its added_tokens is not a list of objects")
    known = {token: number for token, number in entries if isinstance(token, str)}
    extras = [(token.get("content"), token.get("id")) for token in added]
    # Special tokens are usually in both places.
    return entries + [
        (token, number)
        for token, number in extras
        if not (isinstance(token, str) and token in known and known[token] == number)
    ]
