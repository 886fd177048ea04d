"""Writes the generated files, or the plain rule files with other values."""

from pathlib import Path

import click

from tools.rules.outputs import ROOT, render_plain_files, render_repository_files


@click.command()
@click.option("--set", "assignments", multiple=True, metavar="NAME=VALUE", help="Change a setting. It needs --output.")
@click.option("--output", type=click.Path(file_okay=False, path_type=Path), help="Write only the plain files, here.")
def main(assignments: tuple[str, ...], output: Path | None) -> None:
    """Writes gpustall's rules, inhibitions and runbooks."""
    if assignments and output is None:
        raise click.UsageError("--set needs --output, since the repository's files hold the defaults")
    if malformed := [assignment for assignment in assignments if "=" not in assignment]:
        raise click.UsageError(f"--set takes NAME=VALUE, not {malformed[0]!r}")
    try:
        files = (
            render_plain_files(dict(assignment.split("=", 1) for assignment in assignments))
            if output
            else render_repository_files()
        )
    except ValueError as error:
        raise click.UsageError(str(error)) from None
    for name, text in files.items():
        path = (output or ROOT) / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8")


if __name__ == "__main__":
    main()
