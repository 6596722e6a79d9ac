"""What input costs with a prompt cache, at Anthropic's rates, which OpenAI's newer models share."""

READ, WRITE = 0.1, 1.25  # for one token, against the list price


def input_cost(tokens: int, cached: int) -> float:
    """In tokens at the list price. What is not read from the cache is written to it."""
    return READ * cached + WRITE * max(0, tokens - cached)
