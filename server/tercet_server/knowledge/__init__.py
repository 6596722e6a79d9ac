"""Zone 3, long-term knowledge."""
