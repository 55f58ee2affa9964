"""Tables that pandas, R, Spark and databases write, which must load with the right keys."""

import json
import random
import uuid

import numpy as np
import pytest

import tensortable as tt
from tests.client.files.test_right_values import refused, zipped
from tests.client.samples import as_dict

pa = pytest.importorskip("pyarrow")
pq = pytest.importorskip("pyarrow.parquet")


@pytest.fixture
def pd():
    return pytest.importorskip("pandas")


@pytest.mark.parametrize("name", ["", '""', "Unnamed: 0", "index"])
def test_a_row_counter_is_not_the_key(load, name):
    text = f"{name},user_id,score\n5,2,0.25\n1,0,0.5\n"
    with refused("ids or row numbers.*key_column"):
        load("t.csv", text)
    assert load("t.csv", text, key_column="user_id", value_columns="score") == {2: 0.25, 0: 0.5}
    assert load("t.csv", text, key_column=0) == {5: (2, 0.25), 1: (0, 0.5)}


def test_a_nameless_counter_is_no_value_either(load):
    assert load("t.csv", ",user,score\n0,2,0.25\n", key_column="user") == {2: 0.25}


@pytest.mark.parametrize("through_parquet", [False, True])
@pytest.mark.parametrize("ids", [[907, 12], range(100, 102)])
def test_an_unnamed_index_may_hold_the_ids(client, pd, tmp_path, through_parquet, ids):
    source = pd.DataFrame({"age": [31, 44], "spend": [0.5, 1.5]}, ids)
    if through_parquet:
        source.to_parquet(source := tmp_path / "t.parquet")
    with refused("__index_level_0__.*key_column"):
        client.load_table(None, source)
    by_index = client.load_table(None, source, key_column="__index_level_0__")
    assert as_dict(by_index) == {ids[0]: (31, 0.5), ids[1]: (44, 1.5)}
    assert as_dict(client.load_table(None, source, key_column="age")) == {31: 0.5, 44: 1.5}


@pytest.mark.parametrize("through_parquet", [False, True])
@pytest.mark.parametrize("names", [None, ["shop", "day"]])
def test_an_index_of_two_levels_is_a_composite_key(client, pd, tmp_path, through_parquet, names):
    source = pd.DataFrame(np.eye(2), pd.MultiIndex.from_tuples([(1, 7), (2, 8)], names=names))
    if through_parquet:
        source.to_parquet(source := tmp_path / "t.parquet")
    assert as_dict(client.load_table(None, source)) == {(1, 7): [1, 0], (2, 8): [0, 1]}
    with refused("index has 2 levels"):
        client.load_embedding(None, source)


def test_a_lost_range_index_is_not_replaced_by_the_next_column(client):
    index = {"kind": "range", "name": "user", "start": 10, "stop": 13, "step": 1}
    note = {"pandas": json.dumps({"index_columns": [index]})}
    whole = pa.table({"age": [31, 44, 50], "x": [1, 2, 3]}, metadata=note)
    assert as_dict(client.load_table(None, whole))[12] == (50, 3)
    with refused("'user' was lost.*key_column"):
        client.load_table(None, whole[1:])
    assert as_dict(client.load_table(None, whole[1:], key_column="age")) == {44: 2, 50: 3}


@pytest.mark.skipif(not hasattr(pa, "uuid"), reason="this pyarrow has no UUID type")
def test_uuids_are_their_usual_text_unless_bytes_are_asked_for(client):
    one, two = uuid.UUID(int=2**127 + 5), uuid.UUID(int=0)
    source = pa.table(
        {"id": pa.array([one.bytes], pa.uuid()), "x": pa.array([two.bytes], pa.uuid())}
    )
    assert as_dict(client.load_table(None, source)) == {str(one): str(two)}
    assert as_dict(client.load_table(None, source, key_dtype="bytes")) == {one.bytes: str(two)}


def test_a_spark_vector_is_a_vector_unless_it_is_sparse(client):
    dense = {"type": 1, "size": None, "indices": None, "values": [1.0, 2.0]}
    sparse = {"type": 0, "size": 9, "indices": [3, 8], "values": [1.0, 2.0]}
    fields = {"type": pa.int8(), "size": pa.int32(), "indices": pa.list_(pa.int32())}
    kind = pa.struct(fields | {"values": pa.list_(pa.float64())})
    source = pa.table({"id": [4, 9], "v": pa.array([dense, sparse], kind)})
    assert as_dict(client.load_table(None, source[:1])) == {4: [1, 2]}
    assert client.load_table(None, source).find_arrow([4, 9]) == source.select(["v"])
    with refused("row 2.*sparse vector"):
        client.load_table(None, source, value_dtype="float32")


def test_other_delimiters(load):
    films = '1::"Cats" (1998)::Comedy|Musical\n2::Heat, The::Crime|Drama\n'
    expected = {1: ('"Cats" (1998)', "Comedy|Musical"), 2: ("Heat, The", "Crime|Drama")}
    assert load("movies.dat", films) == expected
    for delimiter in (" ", "~|~", "§", "\x01"):
        text = f"id{delimiter}city\n1{delimiter}Oslo\n"
        assert load("t.txt", text, delimiter=delimiter) == {1: "Oslo"}
    with refused("delimiter must be"):
        load("t.txt", films, delimiter="")


@pytest.mark.parametrize("header", ["id,n", '"id","n"', "\ufeffid,n"])
def test_a_repeated_header_is_no_row(load, header):
    assert load("t.csv", f"{header}\n1,5\n{header}\r\n2,6\n{header}") == {1: 5, 2: 6}


@pytest.mark.parametrize("cell", ["[0.5, -1]", "[ 5.e-01\n -1.]", "{0.5,-1}"])
def test_a_list_in_a_cell_is_a_vector_where_numbers_are_wanted(client, write, load, cell):
    text = f'word,v\na,"{cell}"\nb,"[2, 3]"\n'
    assert load("t.csv", text, value_dtype="float32") == {"a": [0.5, -1], "b": [2, 3]}
    assert load("t.csv", text)["a"] == cell
    matrix = client.load_embedding(None, write("t.csv", text), tensor="v")
    assert matrix.export().tolist() == [[0.5, -1], [2, 3]]
    with refused("has a list of 1"):
        load("t.csv", text + "c,[1]\n", value_dtype="float32")


def test_keys_that_were_written_as_floats_need_their_dtype(load):
    text = "id,n\n101.0,1\n7,2\n"
    with refused("line 2.*'101.0'.*key_dtype='int64'.*key_dtype='str'"):
        load("t.csv", text)
    assert load("t.csv", text, key_dtype="int64") == {101: 1, 7: 2}
    with refused("line 4.*int64 cannot hold"):
        load("t.csv", text + "9007199254740992.0,3\n", key_dtype="int64")


def test_a_header_may_lack_a_cell_above_the_row_names(load):
    assert load("t.tsv", '"low"\t"high"\n"g1"\t1\t2\n') == {"g1": (1, 2)}
    assert load("t.tsv", "low\ng1\t1\ng2\t3\n", header=True) == {"g1": 1, "g2": 3}
    assert load("t.csv", "en,fr\ng1,cat,chat\n", header=True) == {"g1": ("cat", "chat")}
    with refused("header=True"):
        load("t.tsv", "low\thigh\ng1\t1\t2\ng2\t3\t4\n")


def test_a_first_line_may_count_the_rows(load):
    assert load("t.csv", "2\na,5\nb,7\n") == {"a": 5, "b": 7}
    with refused("counts 3 rows, and 2 follow"):
        load("t.csv", "3\na,5\nb,7\n")


@pytest.mark.parametrize(("name", "row"), [("t.csv", "{},{}"), ("t.jsonl", '{{"id":{},"x":{}}}')])
def test_nan_among_integers_is_a_gap(load, name, row):
    def text(*cells):
        return "id,x\n" * (name == "t.csv") + "\n".join(
            row.format(*each) for each in enumerate(cells)
        )

    assert load(name, text("NaN", 2**60 + 1), fill_null=-1) == {0: -1, 1: 2**60 + 1}
    assert repr(load(name, text("NaN", 3))[0]) == "nan"
    with pytest.raises(tt.FailedPreconditionError, match="null"):
        load(name, text("NaN", 2**60 + 1))


def test_a_json_list_of_objects_is_a_table(load):
    text = json.dumps([{"id": 4, "v": [1, 2]}, {"v": [3, 4.5], "id": 9}], indent=2)
    assert load("t.json", text) == load("t", text) == {4: [1, 2], 9: [3, 4.5]}
    with refused("entry 2: 7 is not an object"):
        load("t.json", '[{"id": 4, "x": 1}, 7]')


def test_an_npz_is_a_table_once_its_keys_are_named(client, tmp_path):
    vectors = np.asfortranarray(np.arange(140_000, dtype="f4").reshape(-1, 2))
    words = np.arange(70_000).astype("U")
    np.savez(path := tmp_path / "t.npz", vectors=vectors, words=words, dim=2)
    table = client.load_table(None, path, key_column="words", value_columns="vectors")
    assert np.array_equal(table.find(words), vectors)
    for options, problem in [({}, "key_column"), ({"key_column": "words"}, "'dim'.*value_columns")]:
        with refused(problem):
            client.load_table(None, path, **options)


def test_a_zip_gives_its_members_name(load):
    assert load("t.zip", zipped(("t.csv", "id,city\na,Oslo\n"))) == {"a": "Oslo"}


@pytest.mark.parametrize(
    ("ending", "texts"),
    [
        ("csv", ["id,x\n1,2\n", "", "id,x\n", "id,x\n3,0.5\n"]),
        ("csv", ["1,2\n", "", "", "3,0.5\n"]),
        ("json", ['{"id":1,"x":2}\n', "", "", '{"x":0.5,"id":3}\n']),
    ],
)
def test_text_parts_are_one_table(client, tmp_path, ending, texts):
    for number, text in enumerate(texts):
        (folder := tmp_path / f"day={number}").mkdir()
        (folder / f"part.{ending}").write_text(text)
        (tmp_path / f"day={number}_$folder$").touch()
    (tmp_path / "_SUCCESS").touch()
    for source in (tmp_path, tmp_path / "*" / f"*.{ending}", (tmp_path / "day*").as_uri()):
        table = client.load_table(None, str(source).replace("%2A", "*"), stack=False)
        assert as_dict(table) == {1: (2, 0), 3: (0.5, 3)}


def test_parts_must_agree_and_a_refusal_names_its_part(client, write, tmp_path):
    write("a.csv", "id,x\n1,2\n")
    for text, words in [
        ("x,id\n3,4\n", "b.csv.*columns differ"),
        ("id,x\n\n1,4\n", "3 of 'b.csv'"),
    ]:
        write("b.csv", text)
        with refused(words):
            client.load_table(None, tmp_path)
    assert as_dict(client.load_table(None, tmp_path / "a*.csv")) == {1: 2}
    with refused("no such file"):
        client.load_table(None, tmp_path / "z*.csv")


@pytest.mark.parametrize("late", ["0.5", "007", "NA", "", "18446744073709551615", "-0", "0x1F"])
def test_a_late_cell_gives_the_same_table_as_an_early_one(load, monkeypatch, late):
    monkeypatch.setattr("tensortable._files.tabular.frame.MAX_BATCH_ROWS", 20)
    rows, results = [f"k{n},{n}\n" for n in range(100)], []
    for ordered in ([f"z,{late}\n", *rows], [*rows, f"z,{late}\n"]):
        try:
            results.append(
                repr(sorted(load("t.csv", "id,x\n" + "".join(ordered), fill_null=0).items()))
            )
        except tt.InvalidArgumentError as error:
            results.append(str(error).partition(": ")[2])
    assert results[0] == results[1]


def test_a_late_name_is_a_column(load):
    text = "".join(f'{{"id": {n}, "x": 1}}\n' for n in range(20_000)) + '{"id": -1, "y": 5}\n'
    loaded = load("t.jsonl", text, fill_null=0)
    assert (loaded[7], loaded[-1]) == ((1, 0), (0, 5))


@pytest.mark.parametrize("format", ["csv", "tsv", "jsonl"])
def test_whatever_is_saved_as_text_loads_back(client, tmp_path, format):
    draw, path = random.Random(format), tmp_path / f"t.{format}"
    words = ["Total", "key", "a", ";,", "|", "::", "# x", "1.0", "2", "[1]", "", " b", ", ", "id"]
    for _ in range(150):
        names = draw.sample([word for word in words if word], 2)
        keys = draw.sample(words, draw.randint(1, 4))
        numbers = [*[1] * (len(keys) - 1), len(keys) - 1]
        values = {names[0]: draw.choices([*words, names[0]], k=len(keys)), names[1]: numbers}
        dtype = {names[0]: "str", names[1]: "int64"}
        if draw.random() < 0.5:
            values, dtype = values[names[0]], "str"
        with client.create_table(key_dtype="str", value_dtype=dtype) as table:
            table.insert(keys, values)
            table.save(path)
            with client.load_table(None, path) as loaded:
                found = (as_dict(loaded), loaded.info().value_dtype)
                assert found == (as_dict(table), dtype), path.read_text()


def test_a_structured_array_is_a_table(client, tmp_path):
    rows = np.array([("é", [1, 2], 3j)], [("ключ", "U2"), ("v", ">f4", (2,)), ("z", "c8")])
    with pytest.warns(UserWarning, match="format 3.0"):
        np.save(path := tmp_path / "t.npy", rows)
    table = client.load_table(None, path, key_column="ключ", value_columns="v")
    assert as_dict(table) == {"é": [1, 2]}
    with refused("'z'.*complex64.*value_columns"):
        client.load_table(None, path)


@pytest.mark.parametrize("rows", ["Lima,1.5\nOslo,2.5\n", "Lima,1\nOslo,7\n"])
def test_the_header_of_a_series_with_a_named_index_is_no_row(load, rows):
    with refused("line 1.*header=True or header=False"):
        load("t.csv", "city,0\n" + rows)
    assert load("t.csv", "city,0\n" + rows, header=True).keys() == {"Lima", "Oslo"}


@pytest.mark.parametrize("rows", ["b,1\nc,2\n", "b,1\nc,0\n"])
def test_a_first_zero_among_ids_or_labels_is_a_row(load, rows):
    assert load("t.csv", "a,0\n" + rows)["a"] == 0


@pytest.mark.parametrize("above", [1, 1000])
def test_a_header_that_recurs_in_another_order_is_refused(load, above):
    rows = "".join(f"u{n},Oslo,red\n" for n in range(above))
    with refused(f"line {above + 2}.*another order"):
        load("t.csv", f"id,city,team\n{rows}id,team,city\nann,blue,Lima\n")


@pytest.mark.parametrize("through_parquet", [False, True])
def test_an_embedding_does_not_drop_an_index_of_ids(client, pd, tmp_path, through_parquet):
    def load(source):
        if through_parquet:
            source.to_parquet(source := tmp_path / "t.parquet")
        return client.load_embedding(None, source)

    vectors = pd.DataFrame({"x": [2.5, 0.5, 1.5]}, [2, 0, 1])
    with refused("index may hold ids.*reset_index"):
        load(vectors)
    assert load(vectors.sort_index()).lookup([0, 2]).tolist() == [[0.5], [2.5]]


def test_one_quoted_cell_above_two_columns_of_text_is_a_title_or_a_name(client, tmp_path):
    (path := tmp_path / "t.csv").write_text('"capitals"\n"Peru","Lima"\n"Norway","Oslo"\n')
    with refused("title.*value_columns"):
        client.load_table(None, path)
    as_r_wrote_it = client.load_table(None, path, value_columns="capitals")
    assert as_dict(as_r_wrote_it) == {"Peru": "Lima", "Norway": "Oslo"}
    assert as_dict(client.load_table(None, path, value_columns="Lima")) == {"Norway": "Oslo"}


def test_a_file_of_hives_is_not_a_vocabulary(client, tmp_path):
    (path := tmp_path / "000000_0").write_text("tea\x017\ncoffee\x019\n")
    assert as_dict(client.load_table(None, path)) == {"tea": 7, "coffee": 9}
