"""Alembic migrations of the store. They import no live code, and a released one is never edited."""
