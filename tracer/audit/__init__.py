"""Advice on tool definitions, and where tokens go. Pure functions over the model."""
