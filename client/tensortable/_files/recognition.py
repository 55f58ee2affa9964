"""Finds a file's format: by its first bytes, then by its name, then by its lines."""

import re
from collections.abc import Callable
from pathlib import PurePosixPath

from tensortable._files.numerals import NUMBER
from tensortable._files.options import TABULAR_FORMATS, Options
from tensortable._files.source import Source
from tensortable._files.text import shown, text_head
from tensortable._files.vocabularies import split_count
from tensortable._files.word_vectors import HEADER, trailing_numbers
from tensortable_core.limits import KIB

_SAMPLE_LINES = 1000
_HEAD_BYTES = 64 * KIB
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
    rb"TTMAP\x01": "a TensorMap; load it with load_map",
    rb"\x89HDF\r\n": "HDF5; save the array as .npy",
    rb"GGUF[\x01-\x09]\0": "a GGUF model; load its safetensors",
    rb"\n.\n.{1,20}\x15\0{4}\x18": "a SentencePiece model; load its .vocab or tokenizer.json",
    rb"\xd0\xcf\x11\xe0": "a spreadsheet; save it as CSV",
    rb"SQLite format 3\0": "an SQLite database; export the table as CSV or Parquet",
    rb"\x28\xb5\x2f\xfd": f"compressed with zstd; {_UNPACK}",
    rb"\x1f\x8b\x08": f"compressed twice; {_UNPACK}",
    rb".{257}ustar(\x0000|  \0)": f"a tar archive; {_UNPACK}",
}
_SUFFIXES = {
    **{f".{name}": name for name in ("npy", "npz", "safetensors", "tiktoken", *TABULAR_FORMATS)},
    **dict.fromkeys((".arrows", ".feather", ".ipc"), "arrow"),
} | {".pq": "parquet", ".tab": "tsv", ".ndjson": "jsonl"}
_CONTROLS = re.compile(rb"[\x00-\x08\x0e-\x1a]")
_JSON = re.compile(rb'\s*(\{\s*"(\\.|[^"\\\n])*"\s*:|\[\s*("(\\.|[^"\\\n])*"\s*,|\{\s*"))')
_TWO_RECORDS = re.compile(rb"\s*\{[^\n]*\}[ \t\r]*\n\s*\{")
_SHARD_INDEX = re.compile(rb'\s*\{.*"weight_map"\s*:\s*\{[^}]*\.safetensors"', re.DOTALL)
_BASE64_AND_RANK = re.compile(rb"([A-Za-z0-9+/]{4})*[A-Za-z0-9+/]{2}[A-Za-z0-9+/=]{2} [0-9]+")
_VOCABULARY_NAME = re.compile(r"vocab|token|label|class", re.IGNORECASE)
# `uniq -c` puts a count first, and lists of labels are numbered in the same way.
_NUMBER_FIRST = re.compile(rb" *[0-9]+[:.]? +[^ ]")
# The logs of these say which files are current, and the others hold rows that were deleted.
_TABLE_FORMATS = re.compile(r"(^|/)(_delta_log/|\.hoodie/|metadata/[^/]*\.metadata\.json$)")
_NOT_A_PART = re.compile(r"(^|/)[._][^/=]*(/|$)|_\$folder\$$|/$")


def parts_of(source: Source) -> dict[str, Source]:
    """Returns the parts of a folder in order, by relative path, or a single file under ""."""
    if not source.is_folder:
        return {"": source}
    if any(map(_TABLE_FORMATS.search, source.files)):
        raise source.error(
            "it is a Delta, Iceberg or Hudi table, whose files may hold deleted rows; "
            "read it with its own library, and load the Arrow table that that gives"
        )
    # An embedding's row numbers follow this order, so part-2 must come before part-10.
    paths = sorted(
        (path for path in source.files if not _NOT_A_PART.search(path)),
        key=lambda path: (re.sub("[0-9]+", lambda digits: digits[0].zfill(40), path), path),
    )
    if not paths:
        raise source.error("it has no files to load")
    return {path: source.files[path] for path in paths}


def recognise(source: Source, options: Options) -> str:
    """Names the format of a file, or that of a folder's parts."""
    if source.is_folder:
        parts = list(parts_of(source).values())
        format = recognise(next((part for part in parts if part.head(1)), parts[0]), options)
        # Spark names its parts of JSON Lines ".json".
        if (format := "jsonl" if format == "json" else format) not in TABULAR_FORMATS:
            tabular = f"{', '.join(TABULAR_FORMATS)}; give {source.option('format')} if they are"
            raise source.error(f"its parts are read as {format}, and parts must be {tabular}")
        return format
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
    if options.delimiter:
        return "tsv" if options.delimiter == "\t" else "csv"
    if _is_word2vec_binary(head, source.suffix):
        return "word2vec-binary"
    text = text_head(source, options.encoding)
    sample = text[:_HEAD_BYTES]
    if _SHARD_INDEX.match(sample[: 4 * KIB]):
        return "safetensors"
    if source.suffix == ".json" or _JSON.match(text):
        return "jsonl" if _TWO_RECORDS.match(text) else "json"
    # A vocabulary may list the control characters, but in a binary file they are everywhere.
    if len(_CONTROLS.findall(sample)) > max(len(sample) // 50, 2 * sample.count(b"\n"), 2):
        raise source.error(f"its format is not known; give {source.option('format')} if it has one")
    lines = [line for line in text.splitlines() if line.strip()]
    if len(lines) > 1 and len(text) > 128 * KIB:
        lines.pop()  # It may be cut short.
    return _format_of_lines(source, options, lines[:_SAMPLE_LINES]) if lines else "vocab"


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


def _format_of_lines(source: Source, options: Options, lines: list[bytes]) -> str:
    """Goes by most of the lines, so that a file with one bad line is refused by its own reader."""

    def most(test: Callable[[bytes], object]) -> bool:
        return 2 * sum(bool(test(line)) for line in lines) > len(lines)

    def ambiguous(problem: str) -> Exception:
        whole = f"{source.option('format', 'vocab')} if each whole line is a token"
        return source.error(f"its lines, such as {shown(lines[-1])}, {problem} {whole}")

    if len(lines) > 2 and lines[0].strip().isdigit():
        lines = lines[1:]  # It may count the others.
    has_columns = options.header is not None or bool(options.value_columns or options.key_column)
    has_header = bool(HEADER.fullmatch(lines[0]))
    if has_header and len(lines) > 1 and (_ends_in_vector(lines[1]) or _ends_in_float(lines[1])):
        return "word2vec"
    if source.suffix == ".vec":
        return "word2vec" if has_header else "glove"
    if not has_columns and (most(_ends_in_vector) or all(map(_ends_in_vector, lines[:2]))):
        return "glove"
    if most(_BASE64_AND_RANK.fullmatch) and any(b"= " in line for line in lines):
        return "tiktoken"
    if most(lambda line: b"\t" in line.rstrip()):
        is_pairs = most(lambda line: line.rstrip().count(b"\t") == 1) and split_count(lines[0])
        wants_tsv = options.header is not None or (has_columns and options.value_columns != (1,))
        return "counts" if is_pairs and not wants_tsv else "tsv"
    for delimiter in (b"\x01", b"::", b";", b",", b"|"):
        # A title and notes may stand above the rows.
        rows = [line for line in lines if delimiter in line.strip(delimiter)]
        if len(rows) > 1 and 2 * len(rows) > len(lines) and not all(map(split_count, lines)):
            cells = (cell.replace(b",", b".") for cell in rows[-1].split(delimiter))
            is_named = _VOCABULARY_NAME.search(PurePosixPath(source.name).name)
            if has_columns or (any(map(NUMBER.fullmatch, cells)) and not is_named):
                return "csv"
            raise ambiguous(f"may be columns or tokens; give {source.option('format', 'csv')}, or")
    if most(split_count) and (len(lines) > 1 or options.value_columns):
        return "counts"
    if len(lines) > 1 and most(_NUMBER_FIRST.match):
        raise ambiguous("start with numbers that may be counts or ids; put those last, or give")
    if len(lines) > 1 and most(lambda line: line.endswith((b" ", b"\t"))):
        raise ambiguous("end in white space, and a key is never trimmed; remove it, or give")
    return "vocab"


def _ends_in_vector(line: bytes) -> bool:
    cells = (b"." + line).rsplit(None, 2)[1:]
    if line.count(b"\t") > 1 or line.rfind(b"\t") > line.rstrip().rfind(b" "):
        return False
    # A decimal comma counts, so that it is refused as a number instead of splitting the line.
    return len(cells) == 2 and all(NUMBER.fullmatch(cell.replace(b",", b".")) for cell in cells)


def _ends_in_float(line: bytes) -> bool:
    pair = split_count(line)
    return pair is not None and not pair[1].lstrip(b"+-").isdigit()
