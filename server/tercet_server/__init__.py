"""The Tercet server."""
