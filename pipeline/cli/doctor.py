import typer

from pipeline.cli import options
from pipeline.cli.output import COULD_NOT_RUN, FINDING, note, say, say_json
from pipeline.text import plural


def doctor(as_json: options.Json = False) -> None:
    """Check each service's configuration, and say how to mend what is wrong. Changes nothing."""
    from pipeline.admin.doctor.checkup import checkup

    found = checkup(options.settings())
    if as_json:
        say_json(found)
    else:
        for finding in sorted(found.findings, key=lambda finding: finding.level):
            say(f"{finding.level} ({finding.check}): {finding.message}")
            say()
        problems = sum(finding.level == "problem" for finding in found.findings)
        say(
            f"Checked {', '.join(found.asked) or 'no service'}: {plural(problems, 'problem')}, "
            f"{plural(len(found.findings) - problems, 'warning')}."
        )
    for message in found.unreachable:
        note(f"error: {message}")
    if not found.ok:
        raise typer.Exit(COULD_NOT_RUN if found.unreachable else FINDING)
