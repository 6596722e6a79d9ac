"""`tercet doctor`."""

import click

from tercet.cli.options import connection_options, json_option
from tercet.cli.output import show


@click.command()
@json_option
@connection_options
def doctor(address: str | None, token: str | None, tls: bool, ca: str | None, as_json: bool) -> None:
    """Check the set-up, and name what is wrong.

    It changes nothing, and exits with 1 if a check fails.
    """
    from tercet.cli.diagnosis import diagnose

    findings = list(diagnose(address, token, ca or tls))
    show(findings, ("check", "result", "detail"), as_json)
    if any(finding.result == "failed" for finding in findings):
        raise SystemExit(1)


COMMANDS = [doctor]
