"""`protofed doctor`: finding out why the cloud cannot be reached."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ops_cli.commands.common import AsJson, CloudAddress, InviteFile, ProfileFile, ProxyUrl, read_invite, setting
from ops_cli.output import print_json, print_lines
from protofed.errors import BadInput
from protofed.names import printable
from protofed.wire.credentials import Address, Profile
from protofed.wire.proxy import choose_proxy

if TYPE_CHECKING:
    from ops_cli.doctor import Finding, Subject


def doctor(
    context: typer.Context,
    state: Annotated[Path | None, setting("state", "An edge's state folder. The edge may be running.", "DIR")] = None,
    invite: Annotated[str | None, setting("invite", "An invite, which is not used up.", "TEXT")] = None,
    invite_file: InviteFile = None,
    profile: ProfileFile = None,
    cloud: CloudAddress = None,
    proxy: ProxyUrl = None,
    as_json: AsJson = False,
) -> None:
    """Name what stands between this machine and the cloud: DNS, proxy, port, certificate, clock or credential."""
    from ops_cli.doctor import Verdict, examine

    if proxy:
        choose_proxy(proxy)
    subject = _subject(_typed(context), state, invite, invite_file, profile)
    if cloud:
        subject = subject.at(Address.parse(cloud))
    findings = examine(subject)
    ok = all(finding.verdict is not Verdict.FAILED for finding in findings)
    if as_json:
        print_json({"address": subject.profile.address, "ok": ok, "checks": [asdict(finding) for finding in findings]})
    else:
        print_lines(map(_line, findings))
    raise typer.Exit(0 if ok else 1)


def _typed(context: typer.Context) -> set[str]:
    """The options that name a cloud and were given as flags, not as variables."""
    sources = {name: context.get_parameter_source(name) for name in ("state", "invite", "invite_file", "profile")}
    return {name for name, source in sources.items() if source and source.name == "COMMANDLINE"}


def _subject(
    typed: set[str], state: Path | None, invite: str | None, invite_file: Path | None, profile: Path | None
) -> "Subject":
    from ops_cli.doctor import Holder, Subject

    if typed:  # a shell may hold the variables of an edge and of an operator at once
        state = state if "state" in typed else None
        invite = invite if "invite" in typed else None
        invite_file = invite_file if "invite_file" in typed else None
        profile = profile if "profile" in typed else None
    if profile and len(typed) > 1:
        raise BadInput("--profile checks an operator, and --state or an invite checks an edge: give one kind")
    if profile and not (state or invite or invite_file):
        return Subject(Profile.read(profile), Holder.OPERATOR)
    try:
        invited = read_invite(invite, invite_file)
    except OSError as error:
        raise BadInput(f"cannot read the invite {invite_file}: {error.strerror}") from None
    return Subject.of_edge(state, invited)


def _line(finding: "Finding") -> str:
    advice = f". To do: {finding.advice}" if finding.advice else ""
    return printable(f"{finding.verdict:8} {finding.check:12} {finding.detail}{advice}")
