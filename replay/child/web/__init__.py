"""Replays a web back end: it sends the recorded requests to the app, in its own process and with no server."""
