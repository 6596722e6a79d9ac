"""Summaries that a language model writes: the server's own, or the caller's."""
