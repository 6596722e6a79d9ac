"""The console: read-only web pages on loopback."""

from tercet_server.console.server import serving

__all__ = ["serving"]
