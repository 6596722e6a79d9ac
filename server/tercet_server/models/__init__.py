"""The models that the server runs or calls: a small protocol for each kind, and its implementations."""
