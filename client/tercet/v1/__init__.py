"""Stubs generated from proto/ by scripts/stubs.sh."""
