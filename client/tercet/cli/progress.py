"""Progress on stderr: a bar on a terminal, and elsewhere a line every few seconds."""

import contextlib
import time
from collections.abc import Callable, Iterator

import click


@contextlib.contextmanager
def progress_bar(what: str) -> Iterator[Callable[[float, int], None]]:
    """Gives a function of the number done and the total."""
    from rich.console import Console
    from rich.progress import Progress

    console, printed_at = Console(stderr=True), time.monotonic()
    with Progress(console=console, transient=True) if console.is_terminal else contextlib.nullcontext() as bar:
        task = bar.add_task(what, total=None) if bar is not None else None

        def report(done: float, total: int) -> None:
            nonlocal printed_at
            if bar is not None and task is not None:
                bar.update(task, completed=done, total=total)
            elif time.monotonic() - printed_at > 2:
                printed_at = time.monotonic()
                click.echo(f"{what}: {int(done):,} of {total:,}", err=True)

        yield report
