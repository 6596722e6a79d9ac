"""Zone 2, the task archive."""
