import csv
import io

import pytest

from calltape.dashboard.ui import downloads, markup
from tests.dashboard.drawing import words


def drawn(text, *marks):
    return markup.html_of(markup.passage(text, marks))


def test_a_bad_value_is_marked_as_a_whole_word():
    assert "<mark>1</mark>" in drawn('{"a": 21, "b": 1}', "1")
    assert drawn('{"a": 21, "b": 1}', "1").count("<mark>") == 1
    assert "<mark>摄氏</mark>度" in drawn("多少摄氏度", "摄氏")
    assert "<mark>&lt;b&gt;</mark>" in drawn("a <b> c", "<b>", "", "absent")


def test_a_long_text_is_folded_at_its_mark_and_bounded():
    html = drawn("before " * 100_000 + "needle" + " after" * 100_000, "needle")
    assert "<mark>needle</mark>" in html.partition("<details>")[0]
    assert "The first 8,000 of 1,300,006 characters" in html
    assert len(html) < 10_000


def test_what_would_hide_or_reorder_text_is_spelled_out():
    assert words(drawn("a\u202eb\0c\ud800\x1b[2J")) == r"a\u202eb\x00c\ud800\x1b[2J"


@pytest.mark.parametrize("cell", ["=1+1", "+1", "-1+1", "@SUM(A1)", " =1", "\t=1", "\r=1", "\n=1", "＝1"])
def test_no_cell_of_a_csv_starts_a_formula(cell):
    text = downloads.csv_of([{"text": cell, "number": -1, "plain": '天气, "a"=b'}]).decode("utf-8-sig")
    assert list(csv.reader(io.StringIO(text, newline="")))[1] == [f"'{cell}", "-1", '天气, "a"=b']
