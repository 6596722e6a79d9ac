"""The API as JSON over HTTP, following the Connect protocol."""
