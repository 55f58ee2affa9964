"""Whatever is done to a file, reading it gives rows that fit their specification, or a refusal."""

import gzip
import io
import json
import random
import struct

import numpy as np
import pytest

import tensortable as tt
from tensortable._files import readers
from tensortable._files.options import TABULAR_FORMATS, Options
from tensortable._files.rows import Reread
from tensortable._files.source import Source
from tensortable_core.arrays import dtype_of

PIECES = [b"", b" ", b"\n", b"\r", b"\t", b"\0", b"\xff", b"-", b"9" * 20, b"0", b'"', b"[", b"{"]
PIECES += [b",", b"[]", b"null", b"NaN"]


def saved(save, array):
    save(file := io.BytesIO(), array)
    return file.getvalue()


def safetensors():
    header = json.dumps({"w": {"dtype": "F32", "shape": [2, 2], "data_offsets": [0, 16]}}).encode()
    return struct.pack("<Q", len(header)) + header + bytes(16)


FILES = {
    "vocab": gzip.compress("a\nb\né\n".encode("utf-16"), mtime=0),
    "counts": b"a 9\nb 5\nc 1\n",
    "json": b'{"added_tokens": [{"id": 1, "content": "b"}], "model": {"vocab": [["a", 0]]}}',
    "glove": b"a 1.5 2\nb c 3 4\nd 5 6e1\n",
    "word2vec": b"2 2\na 1 2\nb 3 4\n",
    "word2vec-binary": b"2 1\na " + struct.pack("<f", 1) + b"\nb " + struct.pack("<f", 2),
    "npy": saved(np.save, np.ones((2, 3), ">f4", order="F")),
    "npz": saved(np.savez_compressed, np.ones((2, 3), order="F")),
    "safetensors": safetensors(),
    "tiktoken": b"IQ== 0\nIHRo 1\n",
    "csv": b',id,x,v\n0,"a",1.5,"[1]"\n1,b,-2,"[2]"\n',
    "tsv": b"key::str\tv::int8[0]\tv::int8[1]\tn\na\t1\t2\t3\n",
    "jsonl": b'{"id":1,"v":[[1,2]],"s":"a"}\n{"id":2,"v":[[3,0.5]],"s":"b"}\n',
}


def check_rows(rows):
    try:
        for part in rows.parts():
            found = [(dtype_of(array), array.shape) for array in part]
            count = len(part[0])
            assert found == [(f.dtype, (count, *f.shape)) for f in rows.spec.stored_fields]
    except Reread as wider:
        check_rows(wider.read())


@pytest.mark.parametrize("count", [150, pytest.param(5000, marks=pytest.mark.long)])
@pytest.mark.parametrize("format", FILES)
def test_a_damaged_file_is_read_or_refused(format, count):
    if format in TABULAR_FORMATS:
        pytest.importorskip("pyarrow")
    chance, refusals = random.Random(format), 0
    options = Options(key_column=1) if format == "csv" else Options()
    for _ in range(count):
        data = bytearray(FILES[format])
        for _ in range(chance.randint(1, 3)):
            start = chance.randrange(len(data))
            data[start : start + chance.choice([0, 1, 1, 2])] = chance.choice(PIECES)
        with Source.of_stream(io.BytesIO(data), "the file") as source:
            try:
                check_rows(readers.read_file(source, format, options, None))
            except tt.InvalidArgumentError:
                refusals += 1
    assert refusals
