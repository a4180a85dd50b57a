"""`python -m calltape`."""

from calltape.cli import main

main()
