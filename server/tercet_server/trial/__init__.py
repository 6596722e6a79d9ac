"""`tercet try`: replays a saved conversation through the context engine."""
