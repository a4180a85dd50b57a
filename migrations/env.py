"""Runs the migrations on the connection that calltape has opened and locked."""

from alembic import context

context.configure(connection=context.config.attributes["connection"], version_table="calltape_version")
with context.begin_transaction():
    context.run_migrations()
