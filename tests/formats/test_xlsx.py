"""Reading workbooks that XlsxWriter and openpyxl wrote."""

import os
import random
import zipfile
from datetime import date, datetime, time, timedelta
from pathlib import Path

import openpyxl
import pytest
import xlsxwriter

import etl
from tests.tools import command, duck, write


def book(name="in.xlsx", **sheets):
    made = openpyxl.Workbook()
    made.remove(made.active)
    for title, rows in sheets.items():
        sheet = made.create_sheet(title)
        for row in rows:
            sheet.append(row)
    made.save(name)
    return name


ROW = {
    "id": 7,
    "zip": "007",
    "price": 0.1,
    "paid": True,
    "day": date(2026, 1, 2),
    "at": datetime(2026, 1, 2, 3, 4, 5, 678000),
    "clock": time(3, 4, 5),
    "took": timedelta(hours=30),
    "note": " a & <b>\né ",
}


def test_cells_keep_their_types():
    book(a=[list(ROW), list(ROW.values()), [], [8]])
    expected = [ROW, dict.fromkeys(ROW) | {"id": 8}]
    assert list(etl.read("in.xlsx")) == expected
    etl.dump("in.xlsx", "out.parquet")
    assert list(etl.read("out.parquet")) == expected


@pytest.mark.parametrize("options", [{}, {"constant_memory": True}, {"date_1904": True}])
def test_strings_dates_and_formulas_as_excel_stores_them(options):
    with xlsxwriter.Workbook("in.xlsx", options) as made:
        sheet = made.add_worksheet()
        sheet.write_row(1, 1, ["text", "rich", "day", "money", "sum"])
        sheet.write_string(2, 1, "a\rb _x0041_")
        sheet.write_rich_string(2, 2, "x", made.add_format({"bold": True}), "y")
        sheet.write_datetime(2, 3, date(2026, 1, 2), made.add_format({"num_format": 14}))
        sheet.write_number(2, 4, 5, made.add_format({"num_format": '[Red]0.0 "days"'}))
        sheet.write_formula(2, 5, "=1+1", None, 2)
    assert list(etl.read("in.xlsx")) == [
        {"text": "a\rb _x0041_", "rich": "xy", "day": date(2026, 1, 2), "money": 5, "sum": 2}
    ]


def test_a_formula_that_was_never_calculated_is_a_bad_row():
    with pytest.raises(etl.DataError, match=r"in\.xlsx, row 3: a formula has no saved value"):
        etl.dump(book(a=[["n"], [1], ["=1+1"]]), "out.csv")


def test_a_sheet_must_be_chosen_only_if_several_hold_data():
    assert list(etl.read(book(empty=[], b=[["n"], [1]]))) == [{"n": 1}]
    book(a=[["n"], [1]], b=[["n"], [2]])
    assert "--sheet: 'a', 'b'" in command("dump", "in.xlsx", "-", status=2).stderr
    assert command("dump", "-", "-", "--sheet=b", input=Path("in.xlsx").read_bytes()).stdout == b'{"n":2}\n'
    with pytest.raises(etl.UsageError, match="sheet 'c'"):
        etl.dump("in.xlsx", "out.csv", sheet="c")


def test_titles_are_passed_over_and_no_cell_is_lost():
    book(a=[["Sales"], [], ["a", "b", "a"], [1, 2, 3], [1, 2, 3, 4]])
    assert "1 title row" in etl.dump("in.xlsx", "out.csv").notices[0]
    assert Path("out.csv").read_text() == "a,b,a_2,column_4\n1,2,3,\n1,2,3,4\n"
    assert next(iter(etl.read("in.xlsx", skip_rows=3, no_header=True)))["column_1"] == 1


def test_a_late_cell_changes_its_columns_type():
    book(a=[["n", "m"], *([n, n] for n in range(300)), ["x", 0.5]])
    etl.dump("in.xlsx", "out.parquet", chunk_size=2000)
    assert duck("SELECT max(n), sum(m), count(*) FROM 'out.parquet'") == [("x", 44850.5, 301)]


def test_shared_strings_that_do_not_fit_in_memory():
    texts = [f"{n}é" + "x" * 30_000 for n in range(80)]
    book(a=[["text"], *([text] for text in texts[::-1] + texts)])
    assert [row["text"] for row in etl.read("in.xlsx", memory="160MiB")] == texts[::-1] + texts


def test_a_workbook_in_a_folder_of_other_files_is_left_out():
    write("in/a.csv", "n\n1\n"), book("in/a.xlsx", a=[["n"], [1]])
    assert list(etl.read("in")) == [{"n": 1}]
    os.remove("in/a.csv")
    assert list(etl.read("in")) == [{"n": 1}]


def test_damage_inside_a_workbook_gives_no_traceback():
    with zipfile.ZipFile(book(a=[list(ROW), list(ROW.values())])) as file:
        parts = {name: file.read(name) for name in file.namelist()}
    chance, failures = random.Random(1), 0
    for _ in range(150):
        name = chance.choice([name for name in parts if "theme" not in name and "docProps" not in name])
        at = chance.randrange(len(parts[name]))
        with zipfile.ZipFile("bad.xlsx", "w") as file:
            for each, content in (parts | {name: parts[name][:at] + b"9" + parts[name][at + 1 :]}).items():
                file.writestr(each, content)
        try:
            list(etl.read("bad.xlsx"))
        except etl.Error as error:
            failures += 1
            assert "bad.xlsx" in str(error)
    assert failures


def test_a_narrow_first_row_above_only_text_may_be_the_header():
    book(a=[[None, "level"], ["ann", "high"], ["bob", "low"]])
    with pytest.raises(etl.DataError, match="--skip-rows 1 if it is a title"):
        etl.dump("in.xlsx", "out.csv")
    assert [row["level"] for row in etl.read("in.xlsx", skip_rows=0)] == ["high", "low"]


def test_a_footer_is_left_out():
    book(a=[["n"], [1], [2], [], ["Total"]])
    assert list(etl.read("in.xlsx", skip_footer=1)) == [{"n": 1}, {"n": 2}]
