import pytest

import tensortable as tt

pytest.importorskip("pyarrow")


def test_values_keep_their_types_whatever_the_order_of_names(client, write):
    text = (
        '\ufeff{"id": 18446744073709551615, "day": "2024-01-02", "v": [[1, 2]], "ok": true}\r\n\r\n'
        '{"ok": false, "v": [[3, 4.5]], "day": "\u2028", "id": 9007199254740993}'
    )
    table = client.load_table(None, write("t.jsonl", text))
    assert table.info().value_dtype == {"day": "str", "v": ("float64", (1, 2)), "ok": "bool"}
    found = table.find([2**64 - 1, 2**53 + 1])
    assert found["day"].tolist() == ["2024-01-02", "\u2028"]
    assert found["v"].tolist() == [[[1, 2]], [[3, 4.5]]]


@pytest.mark.parametrize(
    ("second", "options", "expected"),
    [
        ('{"id": 2}', {"fill_null": 0}, {1: [1, 2], 2: [0, 0]}),
        ('{"id": 2, "v": [null, 3]}', {"fill_null": 9}, {1: [1, 2], 2: [9, 3]}),
        ('{"id": "a", "v": [3, 4]}', {"key_dtype": "str"}, {"1": [1, 2], "a": [3, 4]}),
        ('{"id": 2.0, "v": [3, 4]}', {"key_dtype": "int64"}, {1: [1, 2], 2: [3, 4]}),
        ('{"id": 2, "v": ["3.5", 4]}', {"value_dtype": "float32"}, {1: [1, 2], 2: [3.5, 4]}),
        ('{"id": 2, "v": [3, 4], "x": {}}', {"value_columns": "v"}, {1: [1, 2], 2: [3, 4]}),
    ],
)
def test_an_option_settles_an_uneven_file(load, second, options, expected):
    text = '{"id": 1, "v": [1, 2]}\n\n' + second
    assert load("t.jsonl", text, **options) == expected
    with pytest.raises(tt.InvalidArgumentError, match=next(iter(options))):
        load("t.jsonl", text, stack=True)


@pytest.mark.parametrize(
    ("second", "words"),
    [
        ('{"id": 2, "v": [3, [4]]}', "not of one shape"),
        ('{"id": 2, "v": [true, 4]}', "true or false"),
        ('{"id": null, "v": [3, 4]}', "every row needs a key"),
        ('{"id": 2, "v": [0.5, 9007199254740993]}', "no one dtype"),
        ('{"id": 2, "v": [0.5, 1e999]}', "too large"),
        pytest.param('{"id": 2, "v": [0.5, -' + "9" * 400 + ".0]}", "too large", id="long"),
        ('{"id": 2, "id": 3}', "a name twice"),
        ('{"id": 2, "v": [3, 4], "id" : 3}', "a name twice"),
        ('{"id": 2, "v": [3, 4]} {"id": 3, "v": [3, 4]}', "Extra data"),
        ('{"id": 2,\n"v": [3, 4]}', "not one JSON object"),
        ('{"id": 007, "v": [3, 4]}', "not one JSON object"),
        ("oops", "not one JSON object"),
        ('{"id": 2, "v": [3, 4], "s": "\\ud800"}', "surrogate"),
        ('{"id": 2, "v": [3', "not one JSON object"),
        ("[2, 3]", "not an object"),
        ('{"id": 1, "v": [3, 4]}', "repeated"),
    ],
)
@pytest.mark.parametrize("above", [1, 1000])
def test_a_bad_line_is_named(load, second, words, above):
    good = "".join(f'{{"id": {1 - n}, "v": [1, 2]}}\n' for n in range(above))
    with pytest.raises(tt.InvalidArgumentError, match=f"t.jsonl.*line {above + 2}.*{words}"):
        load("t.jsonl", f"{good}\n{second}")


def test_a_late_line_has_a_say_in_the_types(load):
    text = "".join(f'{{"id": {n}, "n": 1, "x": 1, "s": "a\\":"}}\n' for n in range(1000))
    text += ' {"id": 9007199254740993, "n": 18446744073709551615, "x": -Infinity, "s": "007"} '
    loaded = load("t.jsonl", text)
    assert repr(loaded[0]) == repr((1, 1.0, 'a":'))
    assert loaded[2**53 + 1] == (2**64 - 1, float("-inf"), "007")


@pytest.mark.parametrize("value", ["0.5", "NaN", '"7"', "[3, 4]", "[[[3]], [[4]]]"])
def test_a_value_of_another_depth_among_nested_lists_is_refused(load, value):
    text = f'{{"id": 1, "v": [[1], [2]]}}\n{{"id": 2, "v": {value}}}\n'
    with pytest.raises(tt.InvalidArgumentError, match=r"line 2.*not of one shape"):
        load("t.jsonl", text, fill_null=0)
