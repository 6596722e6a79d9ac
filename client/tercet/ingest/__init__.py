"""Loads files into a space, and keeps the space in step with them."""
