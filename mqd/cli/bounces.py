"""Implements `mqctl bounces`, which hands in reports, lists unmatched ones, and parses them locally."""

import json
import os
import sys
from pathlib import Path
from typing import IO, Any

import click

from mqd.cli.client import Client
from mqd.cli.commands import EXIT_REFUSED, command, shared_options
from mqd.cli.display import local, one_line, table
from mqd.model.errors import Fault


@click.group("bounces")
@shared_options
def group() -> None:
    """Hand in bounces and complaints, and see those that matched no mail."""


def _show_results(answer: dict[str, Any]) -> None:
    for result in answer["results"]:
        outcome = f"message {result['id']}" if result["id"] else "matches no mail"
        click.echo(one_line(f"{result['kind']} {result['recipient'] or '(no recipient)'}: {outcome}"))
    if not answer["results"]:
        click.echo("That is no report.")


@group.add_command
@command("report", _show_results)
@click.argument("file", type=click.File("rb"), default="-")
def report(client: Client, file: IO[bytes]) -> Any:
    """Record one report, from standard input or a file.

    On failure it exits with 75, so a mail server retries.
    """
    try:
        return client.post_mail("bounce.report", file.read())
    except Fault as fault:
        click.echo(f"mqctl: {fault}", err=True)
        sys.exit(os.EX_TEMPFAIL)


def _show_unmatched(answer: dict[str, Any]) -> None:
    rows = [
        [
            local(report["at"]),
            report["source"],
            report["kind"] or "no report",
            one_line(report["recipient"] or "", 60),
            one_line(report["reason"], 80),
        ]
        for report in answer["items"]
    ]
    table(["received", "by", "kind", "recipient", "says"], rows) if rows else click.echo(
        "There are none.", err=True
    )


@group.add_command
@command("unmatched", _show_unmatched)
@click.option("-n", "--limit", type=click.IntRange(1, 1000), default=50, show_default=True)
def unmatched(client: Client, limit: int) -> Any:
    """List the latest reports that matched no mail, and so changed nothing."""
    return client.get("bounce.unmatched", {"limit": limit})


@group.command("parse")
@click.argument("files", metavar="FILE...", nargs=-1, required=True)
@shared_options
def parse(files: tuple[str, ...]) -> None:
    """Say what each mail reports: a bounce, a complaint or an automatic reply. It needs no daemon."""
    from mqd.mail.reports.parse import parse as findings_in  # other commands should not wait for its patterns

    any_unreadable = False
    for file in files:
        name = click.format_filename(file)  # a name need not be UTF-8
        try:
            data = sys.stdin.buffer.read() if file == "-" else Path(file).read_bytes()
        except OSError as error:
            click.echo(one_line(f"mqctl: cannot read {name}: {error.strerror}"), err=True)
            any_unreadable = True
            continue
        findings = findings_in(data)
        if click.get_current_context().meta.get("json"):
            results = [
                {"recipient": finding.recipient, "kind": finding.kind, "status": finding.status}
                for finding in findings
            ]
            click.echo(json.dumps({"file": file, "results": results}))
            continue
        for found in findings:
            told = f"{found.kind} {found.recipient or '(no recipient)'} {found.status or ''} {found.reason}"
            click.echo(one_line(f"{name}: {told}"))
        if not findings:
            click.echo(one_line(f"{name}: not a report"))
    if any_unreadable:
        sys.exit(EXIT_REFUSED)
