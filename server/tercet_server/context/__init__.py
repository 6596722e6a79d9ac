"""The context engine: a pure function from a view and new messages to the next view."""
