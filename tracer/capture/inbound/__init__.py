"""Sees the requests that the program's own web app takes, over ASGI or WSGI."""
