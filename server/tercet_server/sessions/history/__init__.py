"""Finds a session's own earlier messages: for a new request, and for `SearchSession`."""
