"""Hashes of the user's code, by which a replay tells what has changed since a recording."""
