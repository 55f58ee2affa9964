import codecs
import csv
import io
import math
import random

import pytest

import tensortable as tt
from tests.client.samples import as_dict

pytest.importorskip("pyarrow")

CLEAN = "sku,city,price\noak,Oslo,1.5\nelm,Zürich,-2.25\n"
ROWS = {"oak": ("Oslo", 1.5), "elm": ("Zürich", -2.25)}
SAVED_AS = {
    "clean": CLEAN,
    "mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "UTF-16 with tabs": codecs.BOM_UTF16_LE + CLEAN.replace(",", "\t").encode("utf-16-le"),
    "no last line end": CLEAN.rstrip(),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "bars": CLEAN.replace(",", "|"),
    "sep line": "sep=:\n" + CLEAN.replace(",", ":"),
    "title": "Prices, by city\n\n" + CLEAN,
    "padded title": "Prices,,\n,,\n" + CLEAN,
    "notes": "# Exported: today\n# By: me\n" + CLEAN,
    "note with a comma": "# By Ann, Bo, Cy\n" + CLEAN,
    "empty rows": "\n" + CLEAN.replace("\nelm", '\n\n  \n,,\n"","",""\nelm') + ",,\n\n",
    "all in quotes": '"' + CLEAN.replace(",", '","').replace("\n", '"\n"')[:-1],
    "spaces after commas": CLEAN.replace(",", ", ").replace("Oslo", '"Oslo"'),
    "delimiter at the end": CLEAN.replace("\n", ",\n"),
    "spaces around numbers": CLEAN.replace("1.5", " 15e-1 "),
}


@pytest.fixture
def small_batches(monkeypatch):
    monkeypatch.setattr("tensortable._files.tabular.frame.MAX_BATCH_ROWS", 50)


@pytest.mark.parametrize("way", SAVED_AS)
@pytest.mark.parametrize("name", ["t.csv", "t.tsv"])
def test_a_file_as_people_save_it_gives_the_clean_table(client, write, name, way):
    table = client.load_table(None, write(name, SAVED_AS[way]))
    assert as_dict(table) == ROWS
    assert table.info().value_dtype == {"city": "str", "price": "float64"}


def test_columns_are_chosen_by_number_or_by_name_in_any_case(client, write, load):
    text = CLEAN.replace("sku,city,price", "SKU ,City,PRICE")
    table = client.load_table(None, write("t.csv", text), value_columns=["price", "city"])
    assert table.find("oak")["price"] == 1.5
    assert load("t.csv", text, key_column=1, value_columns=0) == {"Oslo": "oak", "Zürich": "elm"}


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1", "-2"], [1, -2]),
        (["9007199254740993", "18446744073709551615"], [2**53 + 1, 2**64 - 1]),
        *(
            (cells, cells)
            for cells in (
                ["007", "7"],
                ["+7", "7"],
                ["-0", "0"],
                [" 7", "7"],
                ["1.0", "1e3"],
                ["null", "NA", "nan", "7"],
                ["-1", "18446744073709551615"],
                ["'=1", "'a", "\ufeffa"],
                ["\ufeffa", "a"],
            )
        ),
    ],
)
def test_a_key_stays_what_it_is(load, cells, expected):
    text = "id,n\n" + "".join(f"{cell},{n}\n" for n, cell in enumerate(cells))
    assert load("t.csv", text) == {key: n for n, key in enumerate(expected)}


@pytest.mark.parametrize(
    ("cells", "options", "expected"),
    [
        (["1", "2.5", "-inf"], {}, [1.0, 2.5, -math.inf]),
        (["TRUE", "false"], {}, [True, False]),
        (["00501", "10001"], {}, ["00501", "10001"]),
        (["+4712345678", "112"], {}, ["+4712345678", "112"]),
        (["+1", "-1"], {}, [1, -1]),
        (["1" * 25, "1"], {}, ["1" * 25, "1"]),
        (["NA", " a ", "", "38", "b"], {}, ["NA", " a ", "", "38", "b"]),
        (["2024-01-02"], {}, ["2024-01-02"]),
        (["1", "", "n/a"], {"fill_null": -1}, [1, -1, -1]),
        (["1.5", ""], {"fill_null": "0"}, [1.5, 0.0]),
        (["a", ""], {"fill_null": {"x": "none"}}, ["a", "none"]),
        (["a", ""], {"fill_null": 0}, ["a", ""]),
        (["1", "2a"], {"value_dtype": "str"}, ["1", "2a"]),
        (["007", "12.0"], {"value_dtype": "int8"}, [7, 12]),
        (['"1,234.5"', '"1,200"', "7"], {}, [1234.5, 1200.0, 7.0]),
        (['"1,200"', '"1,234,567"'], {"value_dtype": "int64"}, [1200, 1234567]),
        (['"1,5"'], {"value_dtype": "float32"}, [1.5]),
    ],
)
def test_a_value_column_has_the_type_of_all_its_cells(load, cells, options, expected):
    text = "id,x\n" + "".join(f"{n},{cell}\n" for n, cell in enumerate(cells))
    loaded = load("t.csv", text, **options)
    assert repr([loaded[n] for n in range(len(cells))]) == repr(expected)


def test_the_last_row_has_a_say_in_the_types(load, small_batches):
    rows = "".join(f"{n},{n}\n" for n in range(1000))
    loaded = load("t.csv", f"id,x\n{rows}007,0.5\n")
    assert repr((loaded["7"], loaded["007"])) == "(7.0, 0.5)"


@pytest.mark.parametrize(
    ("text", "options", "words"),
    [
        ("id,age\n4,31\n\n9,\n", {"stack": True}, "line 4: the column 'age' is empty.*fill_null"),
        ("id,age\n4,\n", {"stack": True}, "line 2: the column 'age' is empty"),
        ("id,age\n4,31\n9,\n", {"fill_null": 0.5}, "line 3.*0.5 is not one int64"),
        ("id,x\n1,2\n,3\n", {}, "line 3: the key column 'id' has an empty cell.*key_dtype"),
        ('id,x\noak,a\n,""\nelm,b\n,c\n', {}, "line 5.*may be a missing key.*key_dtype"),
        ("id,x\n1,2\na,3\n", {"key_dtype": "int64"}, "line 3.*'a', which int64 cannot"),
        ("id,x\n0x10,2\n", {"key_dtype": "int64"}, "line 2.*'0x10'"),
        ("id,x\n1,2\n2,#REF!\n", {}, "line 3.*'#REF!', but most of it is numbers.*value_dtype"),
        ("id,x\n1,2\n2,300\n", {"value_dtype": "int8"}, "line 3.*'300', which int8 cannot"),
        ("id,x\n1,2\n2,2.5\n", {"value_dtype": "int8"}, "line 3.*2.5"),
        ("id,x\n1,1e999\n", {}, "line 2.*1e999"),
        ("id,x\n1,1e9\n", {"value_dtype": "float16"}, "line 2.*float16"),
        ("id,x\n1,9007199254740993\n2,0.5\n", {}, "line 3.*too large for a float"),
        (
            'id,x\n1,"1,200"\n',
            {"value_dtype": "float32"},
            "line 2.*'1,200'.*'int64'. for thousands",
        ),
        ("id;x\n1;1,200\n", {}, "line 2.*'1,200'.*float64"),
        ("id;x\n1;1.200\n", {}, "line 2.*'1.200'.*float64"),
        ("id;x;y\n1;1.200;0,5\n", {"value_dtype": "float32"}, "line 2.*'1.200'"),
        ("id;x\n1;1,5\n2;2.5\n", {}, "line 3.*other decimal mark"),
        ("id;x\n1;1,5\n2;2.500\n", {}, "line 3.*other decimal mark"),
        ("id,x\n1,1.500\n", {"value_dtype": "int64"}, "line 2.*int64 cannot"),
        ("id;x\n1;1\u00a0200\n", {}, "line 2.*a number or a code.*'int64'. for thousands"),
        ("id;x\n1;1 200\n2;1 200.500.000\n", {"value_dtype": "int64"}, "line 2.*fraction"),
        ("id,x\n1,1.234.567\n", {}, "line 2.*thousands"),
        ('id,x\n1,"1,234.5"\n2,1.234.567\n', {}, "line 3"),
        ('id,x\n1,"1,234.5"\n2,1 2\n', {"value_dtype": "float32"}, "line 3.*not a number"),
        ("id,x\n1,2\n3\n4,5\n", {}, "line 3: '3' has 1 cell, and the header has 2"),
        ("id,x\n1,a\n3,b,c\n4,d\n", {}, "line 3.*3 cells"),
        ('id,x\n1,a\n2,"b\n3,c\n', {}, "line 3: a cell opens with a quote"),
        ('id,x\n1,a\n2,"b" c\n3,c\n', {}, "line 3: a cell opens with a quote"),
        ('title\n\nid,x\n1,"a\nb"\n\n1,c\n', {}, "line 4 and line 7: the key 1 is repeated"),
        ("id,x\n1,2\n3,4\nTotal,6\n", {}, "line 4.*total.*key_dtype"),
        ("id,x\noak,2.5\nelm,4\nTotal,6.5\n", {}, "line 4.*total.*key_dtype"),
        ("cat,chat\ndog,chien\n", {}, "line 1.*header=True or header=False"),
        ("Mexico City,Mexico\nOslo,Norway\n", {}, "line 1.*header=True"),
        ("id,kind\na,brand,\nb,shop,\n", {}, "line 2.*3 cells"),
        ("id,x\n", {}, "no rows"),
        ("\n\n", {}, "empty"),
        ("id\n1\n", {}, "no column of values"),
        ("id,x,x\n1,2,3\n", {}, "2 columns have the name 'x'"),
        ("id,,x\n1,2,3\n", {}, "number 1 has no name"),
        (CLEAN, {"key_column": "name"}, "asks for 'name'.*'sku', 'city', 'price'"),
        (CLEAN, {"value_columns": [3]}, "asks for 3"),
        (CLEAN, {"fill_null": {"sku": 0}}, "not a value column"),
        (CLEAN, {"stack": True}, "'city' is text"),
        (CLEAN, {"blank_lines": "keep"}, "does not apply"),
    ],
)
def test_what_is_wrong_or_ambiguous_is_refused(load, text, options, words):
    with pytest.raises(tt.InvalidArgumentError, match=f"t.csv.*{words}"):
        load("t.csv", text, **options)


@pytest.mark.parametrize(
    ("text", "options", "expected"),
    [
        ("oak,1.5\nelm,2\n", {}, {"oak": 1.5, "elm": 2}),
        ("name,5\nelm,2\n", {}, {"name": 5, "elm": 2}),
        ("1;1,5\n2;2,5\n", {}, {1: 1.5, 2: 2.5}),
        ("oak,1,2.5,\nelm,3,4,\n", {}, {"oak": [1, 2.5], "elm": [3, 4]}),
        ("oak,1,2\n", {"stack": False}, {"oak": (1, 2)}),
        ("oak,\nelm,2\n", {"fill_null": 0, "header": False}, {"oak": 0, "elm": 2}),
        (",0,1\noak,0.5,2\n", {}, {"oak": [0.5, 2]}),
        ("id;x\n1;0,5\n2;1e-09\n", {}, {1: 0.5, 2: 1e-9}),
        ("id,x1\noak,2\n", {}, {"oak": 2}),
        ("id,30d_spend\noak,2\n", {}, {"oak": 2}),
        ("gene,s1,s2\noak,2,3\n", {}, {"oak": (2, 3)}),
        ("Artikel;Preis 2024\noak;2\n", {}, {"oak": 2}),
        ("ngram\tfreq\noak\t2\nelm\t1\n", {}, {"oak": 2, "elm": 1}),
        ("Artikel;Preis\noak;2\n", {}, {"oak": 2}),
        ("# word,translation\nname,nom\n", {"header": True}, {"name": "nom"}),
        ("country,2020,2021\nNO,1,2\n", {}, {"NO": (1, 2)}),
        ("country_id,country\nNA,Namibia\n", {}, {"NA": "Namibia"}),
        ("cat,chat\ndog,chien\n", {"header": False}, {"cat": "chat", "dog": "chien"}),
        ('id,x\n"",1\n7,2\n', {}, {"": 1, "7": 2}),
        ("id,x\n,1\n7,2\n", {"key_dtype": "str"}, {"": 1, "7": 2}),
        ("Words\nen,fr\ndog,chien\n", {"header": True}, {"dog": "chien"}),
        ("en,fr\ndog,chien\n", {"header": True}, {"dog": "chien"}),
        ("en,fr\ndog,chien\n", {"key_column": "fr"}, {"chien": "dog"}),
        ("en,fr\ndog,\n", {"fill_null": {"fr": "?"}}, {"dog": "?"}),
        ("en,fr\ndog,chien\n", {"value_dtype": {"fr": "bytes"}}, {"dog": b"chien"}),
        ("id;x\n1;1.234,5\n2;1\u00a0200\n3;2.000\n", {}, {1: 1234.5, 2: 1200, 3: 2000}),
        ("id;x;y\n1;1.200;0,5\n", {"value_dtype": {"x": "int32"}}, {1: (1200, 0.5)}),
        ("id;x\n1;1 200\n2;3'000'000\n", {"value_dtype": "int64"}, {1: 1200, 2: 3_000_000}),
        ("id,x\n1,1\u00a0200\n", {"value_dtype": "float32"}, {1: 1200}),
        ("id;x;y\n1;1,200;0,5\n", {}, {1: (1.2, 0.5)}),
        ("word,n\nthe,9\nof,4\ntotal,2\n", {}, {"the": 9, "of": 4, "total": 2}),
    ],
)
def test_the_first_line_is_a_header_only_if_it_is_one(load, text, options, expected):
    assert load("t.csv", text, **options) == expected


@pytest.mark.parametrize(("name", "delimiter"), [("t.csv", ","), ("t.tsv", "\t")])
@pytest.mark.parametrize(
    "lines",
    [
        "account,compte dog,chien cat,chat",
        "word,mot dog,chien cat,chat",
        "ann,user bo,admin cy,user",
        "name,NA pear,2 plum,3",
        "name, pear,2 plum,3",
        "the,10O of,50 and,20",
        "the,#REF! of,50 and,20",
        "key,7 of,5 and,2",
        "oak,oops,3 elm,1,2 ash,4,5",
        "word,0,1 a,1,1 b,0,0",
        "country,2020 NO,5 SE,7",
    ],
)
def test_a_first_line_that_could_be_either_is_refused(load, name, delimiter, lines):
    text = lines.replace(",", delimiter).replace(" ", "\n")
    with pytest.raises(tt.InvalidArgumentError, match=r"line 1: .*header=True or header=False"):
        load(name, text)
    assert len(load(name, text, header=False, value_dtype="str")) == 3
    assert len(load(name, text, header=True)) == 2


@pytest.mark.parametrize(
    "lines",
    [
        "fruit,price pear,2 plum,3",
        "model,error a,2 b,3",
        "col1,col2 u1,2 u2,3",
        "Wort,Anzahl Wort,2 und,3",
        "first,second,count a,second,2 b,third,3",
        "id,type a,type b,class",
        "key,v1 a,v2 b,v3",
        "key,five a,2 b,3",
        ",name 0,a 1,b",
        ",0,1,target a,1,1,2 b,0,0,3",
        "id,0,1 a,1,1 b,0,0",
        ",0 a,1 b,2",
        "userId,city a,Oslo b,Lima",
        "region,NA,EU a,1,2 b,3,4",
    ],
)
def test_an_ordinary_header_needs_no_option(load, lines):
    assert len(load("t.csv", lines.replace(" ", "\n"))) == 2


def test_quotes_in_tsv_are_text_unless_a_program_put_them_there(load):
    assert load("t.tsv", 'word\tn\n"\t1\n"a"\t2\n""""\t3\n') == {'"': 1, '"a"': 2, '""""': 3}
    assert load("t.tsv", '"word"\t"n"\n"a"\t1\n') == {"a": 1}
    doubtful = 'word\tn\na\t0\n"b,c"\t1\n'
    with pytest.raises(tt.InvalidArgumentError, match=r"line 3.*format='tsv'.*format='csv'"):
        load("t.tsv", doubtful)
    assert load("t.tsv", doubtful, format="tsv") == {"a": 0, '"b,c"': 1}
    assert load("t.tsv", doubtful, format="csv") == {"a": 0, "b,c": 1}


@pytest.mark.parametrize("seed", range(12))
def test_whatever_pythons_csv_writes_is_read_back(load, small_batches, seed):
    draw = random.Random(seed)

    def text():
        return "".join(draw.choices('ab,;\t"\r\n é', k=draw.randrange(6)))

    rows = {f"{text()}k{n}": text() + "v" for n in range(400)}
    file = io.StringIO(newline="")
    csv.writer(file, delimiter=",;\t"[seed % 3]).writerows([("key", "text"), *rows.items()])
    assert load("t.csv", file.getvalue()) == rows


def test_a_matrix_takes_every_column_but_never_ids(client, write):
    matrix = client.load_embedding(None, write("m.csv", "warm,sweet\n0,0\n1,0.5\n"))
    assert matrix.export().tolist() == [[0, 0], [1, 0.5]]
    for text in ("item_id,a\n7,0.5\n", ",0,1\n0,0.5,1\n", "oak,0.5\n", "7,0.5\n9,1\n8,2\n"):
        with pytest.raises(tt.InvalidArgumentError, match="seems to hold keys"):
            client.load_embedding(None, write("m.csv", text))
