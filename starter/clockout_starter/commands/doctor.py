"""`starter doctor`."""

import dataclasses
from collections.abc import Iterator

from clockout._cli.shared import Exit
from clockout._core.models import Finding
from clockout._core.text import counted
from clockout_starter.session import Session, command


@command
def doctor(session: Session) -> Exit:
    """Check Redis and the fleet, and say what to do.

    The exit status is 1 if there is a problem. Warnings leave it at 0.
    """
    service = session.service
    fleet = service.inspect.workers_in_brief()
    findings = service.inspect.findings(fleet)
    healthy = all(finding.level != "problem" for finding in findings)
    document = {
        "url": service.shown_url,
        "ok": healthy,
        "findings": [dataclasses.asdict(finding) for finding in findings],
    }
    session.emit(document, lambda: [f"{service.shown_url}, {counted(len(fleet), 'worker')}", *_lines(findings)])
    return Exit.OK if healthy else Exit.FAILED


def _lines(findings: list[Finding]) -> Iterator[str]:
    for finding in findings:
        yield f"{finding.level:<8} {finding.check}: {finding.found}"
        if finding.advice:
            yield f"{'':<8} {finding.advice}"
