"""Import it from here. After an editable install, a folder named calltape beside a script hides our `__init__`."""

__version__ = "0.4.0"
