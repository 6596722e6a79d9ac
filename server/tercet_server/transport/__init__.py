"""The ways in. Each decodes a request, calls `api`, and encodes the reply."""
