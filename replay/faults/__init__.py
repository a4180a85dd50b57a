"""Fault injection: changes one thing on a healthy tape at a time, and replays it."""
