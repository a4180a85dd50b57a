import os
import subprocess
import sys

import pytest

pytestmark = pytest.mark.slow

_PROGRAM = """
import os
import streamlit as st
from calltape.dashboard.server import main

before = dict(os.environ), os.getcwd()
main.streamlit_settings.load()
assert (dict(os.environ), os.getcwd()) == before
print([st.get_option(name) for name in ("server.baseUrlPath", "theme.base", "server.port", "server.headless")])
"""


def test_the_user_s_settings_are_not_read_and_a_replayed_program_still_gets_them(tmp_path):
    for folder, setting in ((tmp_path / "home", 'server.baseUrlPath = "mine"'), (tmp_path, 'theme.base = "dark"')):
        (folder / ".streamlit").mkdir(parents=True)
        (folder / ".streamlit" / "config.toml").write_text(setting)
    variables = os.environ | {"HOME": str(tmp_path / "home"), "STREAMLIT_SERVER_PORT": "1"}
    printed = subprocess.check_output([sys.executable, "-c", _PROGRAM], cwd=tmp_path, env=variables, text=True)
    assert printed == "['', None, 8501, True]\n"
