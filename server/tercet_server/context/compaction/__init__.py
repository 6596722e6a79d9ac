"""Rewrites a context that has outgrown its budget, and shortens what is too large to show whole."""
