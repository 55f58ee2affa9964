import gzip
import io
import tarfile

import pytest

import tensortable as tt
from tensortable._files.options import Options
from tensortable._files.recognition import recognise
from tensortable._files.source import Source


def tar():
    with tarfile.open(fileobj=(file := io.BytesIO()), mode="w") as archive:
        archive.addfile(tarfile.TarInfo("vocab.txt"))
    return file.getvalue()


@pytest.mark.parametrize(
    ("name", "data", "format"),
    [
        ("A.CSV.GZ", gzip.compress(b"a\nb\n"), "csv"),
        ("a.csv", b"\x93NUMPY\x01\0", "npy"),
        ("part-0", b"PAR1\x15\x04", "parquet"),
        ("genes.txt", "PAR1\nARROW1\nPK\nGGUF\n", "vocab"),
        ("v.txt", "{\n}\n[\n", "vocab"),
        ("v.txt", "[PAD]\n<html>\n", "vocab"),
        ("v.txt", "".join(f"{chr(code)}\n" for code in range(14, 32)), "vocab"),
        ("v.txt", "route 66\nmain street\nhigh road\n", "vocab"),
        ("v.txt", ",\n,,\n;\n", "vocab"),
        ("v.txt", "1 500\n2 300\n", "counts"),
        ("data", "id,age\n1,30\n", "csv"),
        ("data.txt", "Prices\n\nsku;price\na;1,5\nb;2,5\n", "csv"),
        ("data", "id,when\n1,May 5\n2,June 7\n3,July 1\n", "csv"),
        ("data", "word\tcount\na\t1\n", "tsv"),
        ("data", "a\t1\t2\nb\t3\t4\n", "tsv"),
        ("data", '{"id": 1, "x": 2}\r\n{"id": 2, "x": 3}\r\n', "jsonl"),
        ("data.json", '{"id": 1}\n{"id": 2}', "jsonl"),
        ("wide.bin", "1 20000\na" + " -0.5" * 20_000, "word2vec"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 15 else "",
)
def test_name_and_content_give_the_format(write, name, data, format):
    assert recognise(Source.at(write(name, data)), Options()) == format


@pytest.mark.parametrize(
    ("data", "problem"),
    [
        ("version https://git-lfs.example/spec/v1\noid sha256:0\nsize 9\n", "Git LFS"),
        ("\n<!DOCTYPE html>\n<html>\n", "web page"),
        (gzip.compress(tar()), "tar archive"),
        ((793712314).to_bytes(4, "little") + bytes(60), "fastText model"),
        (bytes(range(256)) * 4, "format is not known"),
        ("Smith, Ann\nLee, Bo\n", "format='csv', or format='vocab'"),
        ("a \nb \n", "end in white space.*format='vocab'"),
        ("     50 the\n      3 of\n", "start with numbers.*format='vocab'"),
        ("0 cat\n1 dog\n", "start with numbers"),
        ("a\t\nb\t\n", "end in white space"),
        ("a\t5\rb\t3\r", "CR alone"),
        ("1,000\n2,000\n", "format='csv', or format='vocab'"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 20 else "",
)
def test_what_would_pass_for_a_vocabulary_is_refused(load, data, problem):
    with pytest.raises(tt.InvalidArgumentError, match=problem):
        load("vocab.txt", data)


def test_the_format_given_outranks_both(load):
    assert load("a.csv", "a,1\nb,2\n", format="vocab") == {"a,1": 0, "b,2": 1}
