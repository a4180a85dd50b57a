"""The terminal's words for each hint of `tracer.hints`. They name flags and commands."""

TERMINAL = {
    "allow": "To let the tool really run, give --allow {}.",
    "allow_io": "If that is harmless, give --allow-io {}.",
    "api": "Choose the API with --api.",
    "base_url": "Give --base-url, or set {}.",
    "change": "Give a change, such as --tools, --describe or --system.",
    "db": "To use another store, give --db or set CALLTAPE_DB.",
    "entry": "Name the function to run with --entry module:function.",
    "header": 'If it needs credentials, give --header "{}: ...".',
    "ids": "`calltape list` shows the ids.",
    "key": "Put the key in an environment variable, and name that with --key-env.",
    "lint_rules": "`calltape lint --rules` lists the rules.",
    "live_model": "Try the change on a live model with `calltape fork` or `calltape try`.",
    "max_calls": "Raise --max-calls to include more.",
    "model": "Name one with --model.",
    "move_store": "To move a store, run: calltape export --db FILE | calltape import -",
    "no_sandbox": "To replay without one, so that what your code writes is real, give --no-sandbox, or set "
    "sandbox = false under [tool.calltape.replay] in pyproject.toml.",
    "reply_timeout": "If the model needs more time, raise --timeout.",
    "timeout": "If it needs more time, raise --timeout.",
    "tool_choice": "Give another with --tool-choice.",
    "tools": "Give the definitions with --tools FILE.",
    "what_to_run": "Name the function to run with --entry module:function, or end with your command: -- app.py ARGS",
}
