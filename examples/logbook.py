"""The job that the example agents share: a made-up log, far longer than their budget, read a page at a time."""

QUESTION = "Read pages 1 to 50 of the log, and tell me which hosts failed."


def read_page(number: int) -> str:
    """Gives one page of the log."""
    lines = range(number * 30, number * 30 + 30)
    return "\n".join(f"job {n} on host-{n % 17} {'failed' if n % 211 == 0 else 'passed'} in {n % 59} s" for n in lines)


READ_PAGE = {
    "name": "read_page",
    "description": read_page.__doc__,
    "inputSchema": {"type": "object", "properties": {"number": {"type": "integer"}}, "required": ["number"]},
}
