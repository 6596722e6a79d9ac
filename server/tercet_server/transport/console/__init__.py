"""The console: read-only web pages on loopback."""

from tercet_server.transport.console.server import serving

__all__ = ["serving"]
