"""JSON in its several layouts, and the columns that Arrow's reader cannot take as they are."""

import json
import random
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import etl
from tests.tools import command, duck, read_jsonl, write

ROWS = [
    {"id": at, "text": '}{"],[' * (at % 3), "legs": [{"n": n} for n in range(at % 4)]} for at in range(3000)
]
SMALL = {"max_record_size": "8KiB", "chunk_size": "16KiB"}


@pytest.mark.parametrize("between", ["", " ", "\t"])
@pytest.mark.parametrize("count", [3, 3000])
def test_objects_with_nothing_between_them(between, count):
    write("in.json", between.join(map(json.dumps, ROWS[:count])))
    etl.dump("in.json", "out.parquet", **SMALL)
    assert pq.read_table("out.parquet").to_pylist() == ROWS[:count]


def test_long_objects_with_nothing_between_them():
    rows = [{"id": at, "text": "x" * 70_000} for at in range(5)]
    write("in.json", "".join(map(json.dumps, rows)))
    assert list(etl.read("in.json", max_record_size="100KiB")) == rows


@pytest.mark.parametrize("out", ["out.jsonl", "out.parquet"])
def test_files_that_were_joined_without_a_last_line_end(out):
    write("in.jsonl", '{"a":1}\n{"a":2}{"a":3}\n{"a":4}\n')
    assert etl.dump("in.jsonl", out).rows_read == 4
    assert list(etl.read(out)) == [{"a": a} for a in (1, 2, 3, 4)]


@pytest.mark.parametrize("indent", [None, 1])
def test_records_in_an_envelope_far_larger_than_a_record(indent):
    envelope = {"before": {"items": ROWS}, "data": {"n": "]}", "items": ROWS}, "after": [[1] * 9000]}
    write("in.json", json.dumps(envelope, indent=indent))
    etl.dump("in.json", "out.parquet", records="data.items", **SMALL)
    assert pq.read_table("out.parquet").to_pylist() == ROWS


@pytest.mark.parametrize(
    ("content", "path"),
    [
        ('{"d": [{"a": 1}]}\n{"d": []}\n{"d": null}\n{"d": [{"a": 2}]}\n', "d"),
        ('[{"d": [{"a": 1}]}, {"d": {"a": 2}}]', "d"),
        ('{"p": [{"d": [{"a": 1}]}, {"d": [{"a": 2}]}]}', "p.d"),
        ('{"x.\\u00e9": [{"a": 1}, {"a": 2}]}', "x.é"),
    ],
)
def test_each_page_gives_its_records(content, path):
    assert list(etl.read(write("in.json", content), records=path)) == [{"a": 1}, {"a": 2}]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('{"data": []}\n{"date": []}', r"(?s)line 2: the object has no key 'data'.*'date'"),
        ("[1]", "no object stands here"),
        ('{"data": [{"a": 1}]', "ends before its object is closed"),
        ('{"data": [{"a": 1}], "next": ', "ends where a value should be"),
        ('{"data": [{"a": 1}],}', "expected a key"),
        ('{"data" [{"a": 1}]}', "expected a key"),
        ('{"data": [7]}', "must be a JSON object, not a number"),
    ],
)
def test_a_wrong_envelope_is_refused(content, message):
    with pytest.raises(etl.DataError, match=message):
        etl.dump(write("in.json", content), "out.jsonl", records="data")


def test_an_envelope_is_refused_wherever_it_is_cut():
    content = '{"n": [1, "]"], "data": [{"a": "}"}, {"a": 2}], "next": {"b": null}}'
    for length in range(1, len(content)):
        with pytest.raises(etl.DataError, match="not valid JSON"):
            list(etl.read(write("in.json", content[:length]), records="data"))


def test_records_are_for_json_only():
    with pytest.raises(etl.UsageError, match="--records: SOURCE is not JSON"):
        etl.dump(write("in.csv", "a\n1\n"), "out.jsonl", records="data")
    assert "not JSON" in command("dump", "-", "-", "--records=data", input="a,b\n1,2\n", status=2).stderr


@pytest.mark.parametrize("indent", [None, 2])
def test_a_message_names_the_records_of_an_envelope(indent):
    def envelope(rows):
        return json.dumps({"links": [{}], "data": {"items": rows}}, indent=indent) + "\n"

    done = command("dump", "-", "out.jsonl", input=envelope(ROWS[:2]))
    assert "--records data.items" in done.stderr
    assert len(read_jsonl("out.jsonl")) == 1
    with pytest.raises(etl.DataError, match=r"--records data\.items"):
        etl.dump(write("in.json", envelope(ROWS)), "out.parquet", max_record_size="100KiB")


@pytest.mark.parametrize("gap", [", ", ",\n", ",\r\n", "\r,", ",\n\n"])
@pytest.mark.parametrize("indent", [None, 1])
def test_a_bad_item_deep_in_an_array_has_its_line(gap, indent):
    before = "[\n" + "".join(json.dumps(row, indent=indent) + gap for row in ROWS[:2500])
    after = "".join(gap + json.dumps(row, indent=indent) for row in ROWS[2500:])
    write("in.json", before + '{"id": "x"}' + after + "]")
    result = etl.dump("in.json", "out.parquet", type="id=int", max_rejects=1, chunk_size="16KiB")
    assert [bad["line"] for bad in read_jsonl(result.rejects[0])] == [len((before + "x").splitlines())]


def typed(lines, **options):
    write("in.jsonl", "".join(line + "\n" for line in lines))
    etl.dump("in.jsonl", "out.parquet", chunk_size="8KiB", if_exists="replace", **options)
    return pq.read_table("out.parquet")


@pytest.mark.parametrize(
    ("late", "type"),
    [
        ("-1.5", pa.decimal128(38, 20)),
        ("null", pa.decimal128(38, 20)),
        ("2e3", pa.decimal128(38, 20)),
        ("0.1234567890123456789012", pa.decimal128(38, 22)),
        ("1" * 19, pa.string()),
        ('"1.5"', pa.string()),
    ],
)
def test_a_late_value_in_a_decimal_column(late, type):
    numbers = [f"{at}.12345678901234567891" for at in range(1500)] + [late]
    table = typed(f'{{"d": {number}, "f": {at / 7}}}' for at, number in enumerate(numbers))
    assert table.schema.types == [type, pa.float64()]
    assert table["f"].to_pylist() == [at / 7 for at in range(1501)]
    expected = [None if each == "null" else Decimal(each.strip('"')) for each in numbers]
    assert [each and Decimal(each) for each in table["d"].to_pylist()] == expected


@pytest.mark.parametrize("late", ["0.10000000000000000001", "9007199254740993", "1234567890123456e-400"])
def test_a_float_column_beside_a_decimal_one_is_not_rounded(late):
    table = typed(f'{{"d": 1{"0" * 25}, "f": [{number}]}}' for number in ["0.1"] * 1500 + [late])
    assert Decimal(table["f"][-1][0].as_py()) == Decimal(late)


@pytest.mark.parametrize("select", [None, "a,b", "a,b.c,b.late,late"])
def test_late_keys_are_found_where_arrow_skips_values(select):
    dice = random.Random(0)
    rows = [{"a": dice.choice([1, "x"]), "b": {"c": [{"d": at}]}, "skipped": 1} for at in range(1500)]
    rows[700]["b"]["c"][0]["late"] = 1
    rows[1000]["b"]["late"] = 2
    rows[1400]["late"] = 3
    table = typed(map(json.dumps, rows), select=select)
    assert table["a"].to_pylist() == [str(row["a"]) for row in rows]
    found = json.dumps(table.to_pylist())
    assert ['late": 1' in found, 'late": 2' in found, 'late": 3' in found] == [True, True, select != "a,b"]


def test_blank_and_padded_lines_keep_their_numbers():
    lines = [line for at in range(3000) for line in (f'  {{"a": "{at}"}} ', "")]
    lines[5000] = '{"a": "x"}'
    write("in.jsonl", "\n".join(lines))
    result = etl.dump("in.jsonl", "out.parquet", type="a=int", max_rejects=1)
    assert (result.rows_read, read_jsonl(result.rejects[0])[0]["line"]) == (3000, 5001)


@pytest.mark.parametrize(
    ("form", "records"), [('{\n"a": %d\n}\n', None), ('{"a": %d}', None), ('{"d": [{"a": %d}]}\n', "d")]
)
def test_a_growing_file_of_any_layout_is_appended_once(form, records):
    for count in (2, 3, 5):
        write("in.json", "".join(form % at for at in range(count)))
        etl.dump("in.json", "out", records=records, if_exists="append")
    assert sorted(row["a"] for row in etl.read("out")) == [0, 1, 2, 3, 4]


@pytest.mark.parametrize("content", ['// exported today\n{"a": 1}\n', '```jsonl\n{"a": 1}\n```\n'])
def test_comments_and_fences_are_skipped_with_a_notice(content):
    result = etl.dump(write("in.jsonl", content), "out.parquet")
    assert (result.rows_read, pq.read_table("out.parquet").to_pylist()) == (1, [{"a": 1}])
    assert "comments or Markdown fences" in "".join(result.notices)


@pytest.mark.parametrize(
    ("line", "cause"), [('{"a": 1, }', "a comma follows the last item"), ('//host/cut"}', "not valid JSON")]
)
def test_what_is_almost_json_is_a_bad_row(line, cause):
    with pytest.raises(etl.DataError, match=f"line 2: .*{cause}"):
        list(etl.read(write("in.jsonl", '{"a": 1}\n' + line)))


def sparse_rows():
    dice = random.Random(0)
    kinds = [int, str, lambda at: at / 4, lambda at: at % 2 == 0, lambda at: [at], lambda at: {"x": at}]
    return [
        {"id": at} | {f"k{key}": kinds[key % 6](at) for key in dice.sample(range(180), 3)} | {"none": None}
        for at in range(2500)
    ]


@pytest.mark.parametrize("late", [{}, {"k0": 0.5}, {"new": "x"}, {"k1": None}], ids=str)
def test_sparse_rows_keep_their_own_values(late):
    rows = [*sparse_rows(), {"id": 2500} | late]
    write("in.jsonl", "\n".join(map(json.dumps, rows)))
    etl.dump("in.jsonl", "out.parquet", chunk_size="32KiB")
    names = list(dict.fromkeys(name for row in rows for name in row))
    assert duck("FROM 'out.parquet'") == [tuple(map(row.get, names)) for row in rows]


def test_a_bad_value_among_sparse_rows_is_set_aside():
    rows = sparse_rows()
    rows[2000]["k0"] = "x"
    write("in.jsonl", "\n".join(map(json.dumps, rows)))
    result = etl.dump("in.jsonl", "out.parquet", type="k0=int", max_rejects=1)
    assert [bad["line"] for bad in read_jsonl(result.rejects[0])] == [2001]
    assert duck("SELECT id, k0 FROM 'out.parquet'") == [
        (row["id"], row.get("k0")) for row in rows if row["id"] != 2000
    ]


def test_sparse_rows_are_not_cut_into_many_row_groups():
    write("in.jsonl", "".join(f'{{"k{at % 1000}": {at}}}\n' for at in range(20_000)))
    etl.dump("in.jsonl", "out.parquet")
    assert pq.read_metadata("out.parquet").num_row_groups == 1


@pytest.mark.parametrize("opening", ["[", "[\n"])
def test_an_envelope_with_an_item_on_each_line_is_not_json_lines(opening):
    write("in.json", '{"data": ' + opening + '{"a": 1},\n{"a": 2},\n{"a": 3}\n]}')
    assert "--records data" in "".join(etl.dump("in.json", "out.jsonl").notices)


TWICE = [
    '{"id": 2, "a": 1, "a": 2}',
    '{"id": 2, "a" : 1, "a": 2}',
    '{"id": 2, "a": 1, "\\u0061": 2}',
    '{"id": 2, "a": 1, "a": 2, "text": "\\u003a"}',
    '{"id": 2, "who": {"a": 1, "a": 2}}',
    '{"id": 2, "legs": [{"a": 1, "a": 2, "a": 1}]}',
]


@pytest.mark.parametrize("line", TWICE)
@pytest.mark.parametrize("out", ["out.jsonl", "out.parquet"])
@pytest.mark.parametrize("number", ["1", "0.12345678901234567890"])
def test_a_key_with_two_values_makes_a_bad_row(line, out, number):
    good = '{"id": 1, "a": N, "text": "a:b", "who": {"a": N}, "legs": [{"a": N}]}\n'.replace("N", number)
    write("in.jsonl", good * 600 + line + "\n" + good)
    with pytest.raises(etl.DataError, match=r"line 601.*the key 'a' twice"):
        etl.dump("in.jsonl", out, chunk_size="16KiB")
    assert etl.dump("in.jsonl", out, select="id", chunk_size="16KiB").rows_written == 602


@pytest.mark.parametrize("out", ["out.jsonl", "out.parquet"])
def test_a_key_may_be_repeated_with_the_same_value(out):
    etl.dump(write("in.jsonl", '{"a": 1, "b": "x\\":", "a": 1}\n'), out)
    assert duck(f"FROM '{out}'") == [(1, 'x":')]


def test_a_json_column_keeps_a_repeated_key_and_reads_back():
    table = pa.table({"j": pa.array(['{"a":1,"a":2}'], pa.json_())})
    etl.dump(table, "out", format="jsonl")
    etl.dump(table, "made.jsonl", transform=dict)
    assert list(etl.read("out")) == read_jsonl("made.jsonl") == [{"j": {"a": 2}}]
