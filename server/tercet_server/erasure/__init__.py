"""Destroys what is stored about a note, space, session, task, person or tenant, and keeps a record of it."""
