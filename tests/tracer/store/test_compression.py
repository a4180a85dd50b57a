import importlib.util
import random
import subprocess
import sys
import zlib

import pytest

from calltape.tracer.store import compression

TEXT = b'{"role":"tool","tool_call_id":"call_1","content":"Sun in Porto."}' * 100
ROWS = [data[:size] for data in (TEXT, random.Random(0).randbytes(5000)) for size in (0, 1, 300, 1999, 2000, 5000)]


@pytest.fixture(params=["as installed", "without ISA-L"])
def compress(request, monkeypatch):
    if request.param == "without ISA-L":
        monkeypatch.setitem(sys.modules, "isal", None)
    spec = importlib.util.find_spec(compression.__name__)
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    return module.compress


def test_plain_zlib_reads_every_row_so_that_any_release_can(compress):
    assert [zlib.decompressobj(zdict=compression._DICTIONARY).decompress(compress(row)) for row in ROWS] == ROWS
    assert len(compress(TEXT[:300])) < 80


def test_nothing_else_needs_isal():
    code = "import sys; sys.modules['isal'] = None; import calltape.tracer.importing, calltape.dashboard.receiver"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_row_that_is_cut_or_changed_is_damage(compress):
    data = compress(TEXT[:300])
    for damaged in (data[:-1], data[:-1] + bytes([data[-1] ^ 1])):
        with pytest.raises(zlib.error):
            compression.decompress(damaged)
