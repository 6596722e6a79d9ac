"""The summary that stands in for the messages that have left a context."""
