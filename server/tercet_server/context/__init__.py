"""The context engine. It takes plain values and returns plain values, and does no I/O. Start at `engine.py`."""
