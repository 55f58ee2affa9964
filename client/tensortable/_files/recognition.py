"""Which format a file has. Its first bytes outrank its name."""

from __future__ import annotations

import re

from tensortable._files.options import Options
from tensortable._files.source import Source
from tensortable._files.text import text_head
from tensortable._files.text_formats import format_of_lines
from tensortable._files.word_vectors import HEADER, trailing_numbers

_HEAD_BYTES = 1 << 16
_SIGNATURES = {
    rb"\x93NUMPY": "npy",
    rb"PK(\x03\x04|\x05\x06)": "npz",
    rb"PAR1\x15": "parquet",
    rb"ARROW1\0\0|\xff{4}...\0": "arrow",
    rb"[^\0]...\0{4} *\{|\0[^\0]..\0{4} *\{": "safetensors",
}
_UNPACK = "unpack it first, or pipe it in"
_FOREIGN = {
    rb"\xba\x16\x4f\x2f": "a fastText model, not word vectors; load its .vec file",
    rb"\x80[\x02-\x05]": "a pickle, and nothing is ever unpickled; save it as .npy or safetensors",
    rb"version https://git-lfs\.": "a Git LFS pointer, not the file itself; run `git lfs pull`",
    rb"(?i:\s*<!doctype html|\s*<html[ >].*<head)": "a web page; download the raw file",
    rb"\x89HDF\r\n": "HDF5; save the array as .npy",
    rb"GGUF[\x01-\x09]\0": "a GGUF model; load its safetensors",
    rb"\n.\n.{1,20}\x15\0{4}\x18": "a SentencePiece model; load its .vocab or tokenizer.json",
    rb"\xd0\xcf\x11\xe0": "a spreadsheet; save it as CSV",
    rb"SQLite format 3\0": "an SQLite database; export the table as CSV or Parquet",
    rb"BZh[1-9]1AY&SY": f"compressed with bzip2; {_UNPACK}",
    rb"\xfd7zXZ\0": f"compressed with xz; {_UNPACK}",
    rb"\x28\xb5\x2f\xfd": f"compressed with zstd; {_UNPACK}",
    rb"\x1f\x8b\x08": f"compressed with gzip twice; {_UNPACK}",
    rb".{257}ustar(\x0000|  \0)": f"a tar archive; {_UNPACK}",
}
_SUFFIXES = {
    ".npy": "npy",
    ".npz": "npz",
    ".safetensors": "safetensors",
    ".parquet": "parquet",
    ".pq": "parquet",
    ".arrow": "arrow",
    ".arrows": "arrow",
    ".feather": "arrow",
    ".ipc": "arrow",
    ".csv": "csv",
    ".tsv": "tsv",
    ".tab": "tsv",
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
}
_CONTROLS = re.compile(rb"[\x00-\x08\x0e-\x1a]")
_JSON = re.compile(rb'\s*(\{\s*"(\\.|[^"\\\n])*"\s*:|\[\s*("(\\.|[^"\\\n])*"\s*,|\{\s*"))')
_TWO_RECORDS = re.compile(rb"\s*\{[^\n]*\}[ \t\r]*\n\s*\{")


def recognise(source: Source, options: Options) -> str:
    if source.is_folder:
        if options.format not in (None, "parquet"):
            raise source.error(f"a folder is read as Parquet parts, not as {options.format}")
        return "parquet"
    if options.format:
        return options.format
    head = source.head(_HEAD_BYTES)
    if not head:
        raise source.error("it is empty")
    for signature, name in _SIGNATURES.items():
        if re.match(signature, head, re.DOTALL):
            return name
    for signature, what in _FOREIGN.items():
        if re.match(signature, head, re.DOTALL):
            raise source.error(f"it is {what}")
    if source.suffix in _SUFFIXES:
        return _SUFFIXES[source.suffix]
    if _is_word2vec_binary(head, source.suffix):
        return "word2vec-binary"
    return _text_format(source, options)


def _is_word2vec_binary(head: bytes, suffix: str) -> bool:
    first, _, rest = head.partition(b"\n")
    if not (header := HEADER.fullmatch(first)) or b" " not in rest:
        return False
    row = rest.lstrip(b"\r\n").partition(b"\n")[0]
    is_cut = len(head) == _HEAD_BYTES and head.endswith(row)
    if trailing_numbers(row[:-30] + b"0" if is_cut else row) >= min(int(header[2]), 2):
        return False
    values = rest.partition(b" ")[2][: 4 * int(header[2])]
    return suffix == ".bin" or not values.isascii() or bool(_CONTROLS.search(values))


def _text_format(source: Source, options: Options) -> str:
    text = text_head(source, options.encoding)
    if source.suffix == ".json" or _JSON.match(text):
        return "jsonl" if _TWO_RECORDS.match(text) else "json"
    # A vocabulary may list the control characters, but in a binary file they are everywhere.
    sample = text[:_HEAD_BYTES]
    if len(_CONTROLS.findall(sample)) > max(len(sample) // 50, 2 * sample.count(b"\n"), 2):
        raise source.error(f"its format is not known; give {source.option('format')} if it has one")
    return format_of_lines(source, options, text)
