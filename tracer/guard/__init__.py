"""Opt-in guards: limits for any loop, a toolbox, and a ready-made loop on both."""
