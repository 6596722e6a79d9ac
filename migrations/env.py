"""Alembic's entry point. The server runs it at start, inside one transaction."""

from alembic import context

context.configure(connection=context.config.attributes["connection"])
context.run_migrations()
