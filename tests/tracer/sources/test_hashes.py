"""A tool's hash follows what the tool does, and nothing else."""

import warnings

import pytest

from calltape.tracer.sources.hashes import SourceFile, file_hash

SOURCE = '''
import re
RATE = 2
PASSWORD = "hunter2"
DSN = "postgresql://app:letmein@db/shop"
TOOLS = [{"description": "Prices."}]

def rounded(amount):
    return round(amount, 2)

@register("Prices.")
def price(sku: str, count=1):
    """Gives a price."""
    result = connect(DSN, PASSWORD).get(re.sub("\\d", "", sku))
    return f"{rounded(result * RATE * count):>{count}} EUR"

class Desk:
    def fee(self):
        return 5
    def refund(self):
        return self.fee()
    def loop(self):
        return "a"

result = ask(TOOLS)
'''


def hashes(source, name="price"):
    return SourceFile(source.encode()).hashes_of(name)


def test_hashes_are_a_stored_format():
    assert (file_hash(SOURCE.encode()), hashes(SOURCE)) == ("33154cb0", {"955f3c6e"})


@pytest.mark.parametrize(
    ("name", "old", "new", "counts"),
    [
        ("price", "* count", "+ count", True),
        ("price", "count=1", "count=2", True),
        ("price", "RATE = 2", "RATE = 3", True),
        ("price", "amount, 2", "amount, 1", True),
        ("refund", "return 5", "return 6", True),
        ("refund", 'return "a"', 'return "b"', False),
        ("price", "Prices.", "All prices.", False),
        ("price", "Gives a price.", "Prices it.", False),
        ("price", "ask(TOOLS)", "ask(TOOLS, 2)", False),
        ("price", "(DSN, PASSWORD)", "(  # why\n DSN,\n PASSWORD,\n)", False),
        ("price", "sku: str", "sku", False),
        ("price", "\n", "\r\n", False),
    ],
)
def test_which_edits_change_a_tool(name, old, new, counts):
    assert old in SOURCE
    assert (hashes(SOURCE.replace(old, new), name) != hashes(SOURCE, name)) == counts


@pytest.mark.parametrize(("old", "new"), [("hunter2", "guess"), ("letmein", "guess"), ("\n", "\r\n")])
def test_no_hash_shows_a_password_or_the_line_ends(old, new):
    other = SOURCE.replace(old, new)
    assert (file_hash(other.encode()), hashes(other)) == (file_hash(SOURCE.encode()), hashes(SOURCE))


def test_parsing_gives_no_warning_and_no_error():
    with warnings.catch_warnings(record=True) as warned:
        warnings.simplefilter("always")
        assert hashes(SOURCE)
        assert not hashes("def price(:")
    assert not warned
