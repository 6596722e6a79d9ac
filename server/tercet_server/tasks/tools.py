"""Ready-made tools for the task."""

from typing import Any

TOOLS: list[dict[str, Any]] = []  # as MCP writes them: name (tercet_...), description, inputSchema
