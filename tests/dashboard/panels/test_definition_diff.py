import html
import re

from calltape.dashboard.panels import definition_diff
from calltape.dashboard.ui import markup


def drawn(old, new):
    return markup.html_of(definition_diff.of(old, new))


def marks(old, new):
    return [(tag, html.unescape(text).strip()) for tag, text in re.findall("<(del|ins)>(.*?)</", drawn(old, new))]


def test_only_the_changed_words_are_marked():
    assert marks({"a": "Gives the weather"}, {"a": "Gives the weather today"}) == [("ins", "today")]
    assert marks({"a": "Größe in cm. 尺寸"}, {"a": "Größen in cm. 尺码"}) == [
        *(("del", "Größe"), ("del", "寸")),
        *(("ins", "Größen"), ("ins", "码")),
    ]


def test_a_changed_parameter_is_named_by_its_place():
    old, new = ({"units": {"enum": values}} for values in (["metric"], ["metric", "<b>"]))
    assert "units.enum[1]" in drawn(old, new)
    assert (marks(old, new), "<b>" in drawn(old, new)) == ([("ins", '"<b>"')], False)


def test_a_date_or_a_type_that_changed_is_a_change():
    assert marks({"a": "As of 2025-01-01"}, {"a": "As of 2025-01-02"}) == [("del", "01"), ("ins", "02")]
    assert marks({"a": 1}, {"a": "1"}) == [("ins", '"'), ("ins", '"')]


def test_a_huge_change_is_cut_and_says_so():
    old, new = ({"a": " ".join(f"{start}{n}" for n in range(50_000))} for start in "xy")
    assert len(page := drawn(old, new)) < 20_000
    assert "characters …" in page
    assert "Only the first 60 changes" in drawn({}, dict.fromkeys(map(str, range(61)), 1))
