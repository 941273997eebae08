"""Stray quotes, titles and odd separators cost no row: the table is read, or a message names the option."""

import re
import shlex

import pytest

import etl
from tests.tools import command, tree, write


@pytest.fixture(params=[1, "1MiB"])
def read(request):
    """The rows as tuples, with the names first."""

    def rows(content, name="in.csv", **options):
        found = list(etl.read(write(name, content), chunk_size=request.param, **options))
        return [tuple(found[0]), *(tuple(row.values()) for row in found)]

    return rows


def notices(content, name="in.csv", **options):
    return "\n".join(etl.dump(write(name, content), "out.parquet", if_exists="replace", **options).notices)


@pytest.mark.parametrize("mark", ["\t", "|", ",", ";", "::"])
@pytest.mark.parametrize("before", [1, 9000])
@pytest.mark.parametrize("cells", [['"', '"'], ['"Open end', "Between", 'A 7"']])
def test_two_stray_quotes_swallow_no_rows(cells, before, mark):
    rows = [(n, cell, "x") for n, cell in enumerate(["Plain"] * before + cells + ["Last"])]
    write("in.csv", "".join(mark.join(map(str, row)) + "\n" for row in [("n", "song", "by"), *rows]))
    with pytest.raises(etl.DataError, match=f"(?s)line {before + 2:,}: .*--quote none"):
        etl.dump("in.csv", "out.parquet", max_rejects=10)
    assert tree() == ["in.csv"]
    assert [tuple(row.values()) for row in etl.read("in.csv", quote="none")] == rows


def test_swallowed_rows_of_text_alone(read):
    content = 'a\tb\nx\t"one\ny\ttwo"\n'
    with pytest.raises(etl.DataError, match="--quote none"):
        read(content, "in.tsv")
    assert read(content, "in.tsv", quote="none")[1:] == [("x", '"one'), ("y", 'two"')]
    assert read(content, "in.tsv", quote='"')[1:] == [("x", "one\ny\ttwo")]


@pytest.mark.parametrize(
    ("content", "value"),
    [
        ('n,at\n1,"5 High St\nLeeds, UK"\n', "5 High St\nLeeds, UK"),
        ('n,at\nme,"5 High St\nLeeds, UK"\n', "5 High St\nLeeds, UK"),
        ('n,at,x\n1,"5 High St, flat 2\nLeeds, UK",y\n', "5 High St, flat 2\nLeeds, UK"),
        ('n\tat\tx\n1\t"one\ntwo"\t3\n', "one\ntwo"),
        ('n\tat\nf\t"if x:\n\treturn"\n', "if x:\n\treturn"),
    ],
)
def test_text_that_spans_lines_is_one_field(content, value, read):
    assert [row[1] for row in read(content)] == ["at", value]


def test_a_tsv_file_that_quotes_nothing_keeps_its_quotes(read):
    content = 'n\tsong\n1\t"Blue" moon\n2\t"Red"\n3\tx\n4\t"Open\n'
    assert [row[1] for row in read(content, "in.tsv")[1:]] == ['"Blue" moon', '"Red"', "x", '"Open']
    assert "--quote none" in notices(content, "in.tsv")


@pytest.mark.parametrize("content", ['a,b\n1,"Blue" moon\n', 'a,b\n"x,1\n2,y"\n'])
def test_a_bad_row_with_stray_quotes_names_the_option(content, read):
    with pytest.raises(etl.DataError, match=r"line 2: .*--quote none"):
        read(content)


def test_another_quote_mark(read):
    content = "'a','b c'\n'x,\ny','it''s \"so\"'\n\"z\",\n"
    assert read(content, quote="'") == [("a", "b c"), ("x,\ny", 'it\'s "so"'), ('"z"', None)]
    assert "--quote" in command("dump", "in.csv", "-", "--quote", "ab", status=2).stderr


TABLE = [("shop", "item", "sum"), ("A", "tea", 4), ("B", "jam", -2)]


@pytest.mark.parametrize("mark", [",", ";", "\t"])
@pytest.mark.parametrize(
    "title",
    [
        "Sales\nWeek: 5\nMade: 2026.02.01 10:00\n",
        "".join(f"Line {n}\n" for n in range(70)),
        "".join(f"# remark {n}\n" for n in range(8000)),
        "# Shops in the north, weekly, net\n",
        '# Shops\n# weekly, net, "final\n#\n',
        "Sales, net\n",
        "Branch{0}12\nWeek{0}5\nClerk{0}Ann\n\n",
    ],
    ids=len,
)
def test_the_table_below_titles_and_comments(title, mark, read):
    assert read(title.format(mark) + "".join(mark.join(map(str, row)) + "\n" for row in TABLE)) == TABLE


def test_bad_rows_in_one_column_are_no_table_below_a_title(read):
    content = "Full name\nAnn\nDoe,Jo\nRoe,Al\n" + "Bo\n" * 5
    assert read(content, max_rejects=2) == [("Full name",), ("Ann",), *[("Bo",)] * 5]


def test_a_title_above_text_alone(read):
    assert read("Our shops\nshop;town\nA;Leeds\n") == [("shop", "town"), ("A", "Leeds")]


@pytest.mark.parametrize(
    "content",
    [
        "tags\na;b\nc;d\n",
        "Full name\nDoe,Jo\nRoe,Al\n",
        "Sales\nshop;2025;2026\nA;1;2\n",
        "Sales\nWeek 5\nshop;item;sum\n",
        "a,b\nx,y,z\np,q,1\nr,s,2\n",
        "#id,value\nA,NA\nB,1\nC,2\n",
        "#id,\n1,2\n3,4\n",
        "#tag\n#one\ntwo\nthree\n",
    ],
)
def test_what_may_be_a_title_or_a_header_is_not_guessed(content, read):
    with pytest.raises(etl.DataError, match=r"(?s)looks like a title.*--skip-rows [12]\..*--skip-rows 0"):
        read(content)


@pytest.mark.parametrize(
    ("content", "rows"),
    [
        ("#,a\n1,x\n", [("#", "a"), (1, "x")]),
        ("## tool 4\n#at\tto\n1\tx\n", [("#at", "to"), (1, "x")]),
        ("#n,a\n#1,x\n2,y\n", [("#n", "a"), ("#1", "x"), ("2", "y")]),
        ("#key,a\nk,x\n", [("#key", "a"), ("k", "x")]),
        ("colour,a\n#fff,1\n", [("colour", "a"), ("#fff", 1)]),
    ],
)
def test_a_header_or_a_row_may_start_like_a_comment(content, rows, read):
    assert read(content) == rows


@pytest.mark.parametrize("mark", ["::", "||", "~|~", "\x01", "¦"])
def test_a_rare_separator_is_found(mark, read):
    content = f'a{mark}b{mark}c\n1{mark}x, y{mark}\n2{mark}"p{mark}q"{mark}\x1f\n'
    assert read(content) == [("a", "b", "c"), (1, "x, y", None), (2, f"p{mark}q", "\x1f")]
    assert read(content) == read(content, delimiter=mark)


@pytest.mark.parametrize("mark", [":", "~", " "])
def test_one_column_that_looks_separated_gets_a_notice(mark):
    assert f"--delimiter {shlex.quote(mark)}" in notices("a,b,c\n1,2,3\n".replace(",", mark))


@pytest.mark.parametrize("odd", ["(5)", "5-", "<1", "12 kg", "$5", "five"])
def test_no_advice_erases_a_value(odd):
    notice = notices(f"a,b\n1,10\n2,{odd}\n3,4\n")
    assert re.match(f"column 'b' is text because of '{re.escape(odd)}' at in.csv, line 3", notice)
    assert "--null" not in notice


def test_backslash_escapes(read):
    content = (
        'n,a\n1,"say \\"hi\\""\n2,\\N\n3,x\\,y\\\\\n4,one\\\ntwo\\tthree\\r\\n\n5,C:\\dir\r\\\n\n6,\\\\N\n'
    )
    with pytest.raises(etl.DataError, match=r"line 2: .*--escape '\\'"):
        read(content)
    values = ['say "hi"', None, "x,y\\", "one\ntwo\tthree\r\n", "C:\\dir\r\n", "\\N"]
    assert read(content, escape="\\")[1:] == list(enumerate(values, 1))
    with pytest.raises(etl.DataError, match="line 11: 3 fields"):
        read(content + "7,x,y\n", escape="\\")


def test_comments_may_stand_anywhere_but_inside_a_field(read):
    content = '# top,"x\nn,a\n1,"p\n# kept"\n# it\'s,"open\n2,#q\r\n#\r\n'
    with pytest.raises(etl.DataError, match=r"line 3: .*--comment '#'"):
        read("n,a\n1,p\n# remark\n2,q\n")
    assert read(content, comment="#") == [("n", "a"), (1, "p\n# kept"), (2, "#q")]
    with pytest.raises(etl.DataError, match="line 8: 3 fields"):
        read(content + "3,x,y\n", comment="#")


@pytest.mark.parametrize("trailer", ["END", "END\r\n\r\n", "\nEND\n2 rows\n"])
def test_a_trailer_is_skipped_by_the_option_that_the_message_names(trailer, read):
    content = "n,a\n1,x\n2,y\n" + trailer
    with pytest.raises(etl.DataError, match="--skip-footer") as raised:
        list(etl.read(write("in.csv", content)))
    lines = int(re.search(r"--skip-footer (\d)", str(raised.value))[1])
    assert read(content, skip_footer=lines) == [("n", "a"), (1, "x"), (2, "y")]


def test_a_footer_longer_than_a_block():
    write("in.csv", "n\n" + "1\n" * 50_000 + "the end\n" * 20_000)
    assert etl.dump("in.csv", "out.parquet", skip_footer=20_000, chunk_size="16KiB").rows_written == 50_000


def test_short_rows_are_padded_on_request(read):
    content = "n,a,b\n1,x,y\n2,x\n3\n\n"
    with pytest.raises(etl.DataError, match=r"line 3: .*--pad-rows"):
        read(content)
    assert read(content, pad_rows=True)[1:] == [(1, "x", "y"), (2, "x", None), (3, None, None)]
    with pytest.raises(etl.DataError, match="line 6: 4 fields"):
        read(content + "4,x,y,z\n", pad_rows=True)
    assert read("a,b,c\nx,y\nz,w\n1,2\n", pad_rows=True)[1] == ("x", "y", None)


@pytest.mark.parametrize("end", ["\n", "\r\n"])
@pytest.mark.parametrize("inside", ["\n", "\r\n"])
@pytest.mark.parametrize("last", ["pipe", '5" pipe'])
def test_short_rows_may_span_lines(read, end, inside, last):
    content = end.join(["a,b,c", f'1,"x,{inside}""y"""', f'2,"{inside}",z', f"3,{last}", "4", ""])
    assert read(content, pad_rows=True)[1:] == [
        (1, f'x,{inside}"y"', None),
        (2, inside, "z"),
        (3, last, None),
        (4, None, None),
    ]


def test_padding_many_short_rows_of_a_wide_file_keeps_their_lines():
    write("in.csv", ",".join(f"c{n}" for n in range(50)) + "\n" + "1\n" * 900 + "x\n")
    with pytest.raises(etl.DataError, match="line 902: column 'c0'"):
        etl.dump("in.csv", "out.parquet", pad_rows=True, type="c0=int", chunk_size="4KiB")


def test_more_comments_than_are_looked_through_need_the_option():
    write("in.csv", "# a remark on the figures that follow\n" * 8000 + "a;b\n1;2\n")
    with pytest.raises(etl.DataError, match="--comment '#'"):
        list(etl.read("in.csv"))
    assert list(etl.read("in.csv", comment="#")) == [{"a": 1, "b": 2}]


@pytest.mark.parametrize(
    "content",
    ["n,a\n1\0\0\0\0\0\0,x\0\0\0\0\0\0\0\n2,\0\0\n", "n,a\n1,x\n2,\n" + "\0" * 99, "n,a\n1,x\n2,\0\0\0"],
)
def test_nul_padding_is_dropped(content, read):
    assert read(content) == [("n", "a"), (1, "x"), (2, None)]
    assert "NUL" in notices(content)


def test_a_value_that_runs_into_nul_padding_is_not_published(read):
    content = "n,a\n1,100\n2,4" + "\0" * 99
    with pytest.raises(etl.DataError, match=r"line 3: NUL padding(.|\n)*--skip-footer 1"):
        read(content)
    assert read(content, skip_footer=1) == [("n", "a"), (1, 100)]


def test_a_code_fence_is_no_row(read):
    assert read("```csv\nn,a\n1,x\n```\n") == [("n", "a"), (1, "x")]


def test_a_row_of_units_or_totals_is_pointed_out():
    assert "line 2 has words" in notices("k,a,b\n,kg,m\nx,1,2\ny,3,4\n")
    assert "line 4 looks like a total; to leave it out, give --skip-footer 1" in notices(
        "k,a\nx,1\ny,3\nTotal,4\n"
    )


def test_pairs_above_a_table_of_two_columns():
    write("in.csv", "Account,12345\nFrom,2026-01-01\n\ndate,amount\n2026-01-02,5\n2026-01-03,6\n")
    with pytest.raises(etl.DataError, match="--skip-rows 3"):
        etl.dump("in.csv", "out.jsonl")
