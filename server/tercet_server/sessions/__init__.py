"""Zone 1, the working context."""
