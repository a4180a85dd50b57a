"""The debugger for LLM tool-calling loops. Start with `from calltape import tracer`."""

__version__ = "0.1.0"
