"""The debugger for LLM tool-calling loops. Start with `from calltape import tracer`."""

from calltape.version import __version__ as __version__
