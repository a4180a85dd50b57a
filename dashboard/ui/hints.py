"""The dashboard's words for each hint of `tracer.hints`. They name its fields and pages, or a setting."""

from calltape.tracer.hints import PYTHON

DASHBOARD = {
    "allow": 'To let the tool really run, choose {} under "Tools that may really run".',
    "allow_io": "If that is harmless, add {!r} to allow_io under [tool.calltape.replay] in pyproject.toml.",
    "api": "To ask those, start an experiment from one of them.",
    "base_url": 'Fill in "Base URL of the model", or set {}.',
    "change": "Change a description, the parameters, the prompt or the model first.",
    "db": "To use another store, set CALLTAPE_DB and start the dashboard again.",
    "entry": "Name the function to run in the Entry field, as module:function.",
    "header": 'If it needs credentials, type "{}: ..." into the Header field.',
    "ids": "The Conversations page lists them all.",
    "key": "Type the key into the Key field.",
    "live_model": "Try the change on a live model in the Fork or Experiment tab.",
    "max_calls": 'Raise "Call limit" to include more.',
    "model": "Type one into the Model field.",
    "no_sandbox": "To replay without one, so that what your code writes is real, set sandbox = false under "
    "[tool.calltape.replay] in pyproject.toml.",
    "reply_timeout": 'If the model needs more time, raise "Timeout".',
    "timeout": "If it needs more time, raise timeout under [tool.calltape.replay] in pyproject.toml.",
    "tools": "In a terminal, `calltape fork` takes the definitions from a file.",
    "what_to_run": "Name the function to run in the Entry field, as module:function.",
    **{action: PYTHON[action] for action in ("lint_rules", "move_store", "tool_choice")},  # no page has these
}
