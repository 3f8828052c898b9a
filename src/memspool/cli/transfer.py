"""Commands that import and export history."""

import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Annotated, BinaryIO, TextIO

import typer

from memspool.cli.options import HomeOption, JsonOption
from memspool.cli.terminal import complain, fail, say, say_json, shown_progress
from memspool.config.profile import Profile
from memspool.history.importing.run import amounts
from memspool.ingest.runtime import Runtime
from memspool.results import ImportReport

_STANDARD = Path("-")
_FILES_NAMED = 10


def import_(
    path: Annotated[
        Path,
        typer.Argument(
            help="A file, folder or zip from Hermes, ChatGPT, Claude.ai, Claude Code, Codex, Mem0, "
            "OpenMemory or Memspool; Markdown memory; a JSON transcript; or - for standard input.",
            readable=False,
        ),
    ],
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Count, and change nothing.")] = False,
    index_only: Annotated[
        bool,
        typer.Option("--index-only", help="Store it for recall, and send nothing to the provider."),
    ] = False,
    user: Annotated[
        str | None, typer.Option(metavar="ID", help="The user for messages that name none.")
    ] = None,
    home: HomeOption = None,
    as_json: JsonOption = False,
) -> None:
    """Add past conversations and memories, each once. Exits with 1 if a line was broken."""
    from memspool.history.importing.files import import_history

    source = _bytes_of(sys.stdin, "input") if path == _STANDARD else path
    with closing(Runtime(home)) as runtime:
        try:
            with shown_progress() as progress:
                result = import_history(
                    runtime,
                    source,
                    dry_run=dry_run,
                    index_only=index_only,
                    user_id=user,
                    progress=progress,
                )
        except KeyboardInterrupt:
            complain("interrupted; run the same command again to import the rest")
            raise typer.Exit(130) from None
    for problem in result["problems"]:
        complain("{file}, {place}: {cause}".format(**problem))
    if as_json:
        say_json(result)
    else:
        say("\n".join(_summary(result, dry_run=dry_run)))
    raise typer.Exit(1 if result["broken"] else 0)


def export(
    file: Annotated[
        Path | None, typer.Argument(help="The file to write. By default, standard output.")
    ] = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="FILE", help="The same as FILE.")
    ] = None,
    user: Annotated[
        str | None, typer.Option("--user", metavar="ID", help="Export only this user's history.")
    ] = None,
    home: HomeOption = None,
) -> None:
    """Write the whole history, or one user's, as JSON Lines, which `memspool import` reads."""
    from memspool.history.export import export_history

    if file and output:
        fail("name one file, with or without --output")
    path = file or output or _STANDARD
    with open_existing(home) as runtime, shown_progress() as progress:
        destination = _bytes_of(sys.stdout, "output") if path == _STANDARD else path
        counts = export_history(runtime, destination, user_id=user, progress=progress)
    work = f" Jobs pending: {counts['pending']:,}, dead: {counts['dead']:,}."
    unfinished = counts["pending"] or counts["dead"]
    typer.echo(f"Exported {amounts(counts)}.{work if unfinished else ''}", err=True)


def open_existing(home: Path | None) -> "closing[Runtime]":
    """Open a home that must exist, so that a mistyped one does not pass for an empty one."""
    profile = Profile.load(home)
    if not profile.home.is_dir() and not profile.settings.database_url:
        fail(f"there is no home at {profile.home}; check --home and HERMES_HOME")
    return closing(Runtime(home))


def _bytes_of(stream: TextIO | None, name: str) -> BinaryIO:
    if stream is None:
        fail(f"standard {name} is closed; name a file")
    return stream.buffer


def _summary(result: ImportReport, *, dry_run: bool) -> Iterator[str]:
    yield f"{'Would import' if dry_run else 'Imported'} {amounts(result)}."
    counts = {
        "Seen before, whether kept, forgotten or pruned since": result["known"],
        "Left out as undone, or as cron's and subagents'": result["skipped"],
        "Left out as forgotten or pruned": result["forgotten"],
        "Broken, and not imported": result["broken"],
    }
    yield from (f"{label}: {count:,}." for label, count in counts.items() if count)
    if result["left_out"]:
        yield "Not imported:"
        kinds = Counter(result["left_out"]).most_common()
        yield from (f"  {kind}: {count:,}" for kind, count in kinds)
    if files := result["skipped_files"]:
        more = ", and others that --json lists" if len(files) > _FILES_NAMED else ""
        names = ", ".join(Path(name).name for name in files[:_FILES_NAMED])
        yield f"Files not read: {names}{more}."
    if dry_run:
        yield f"Would send: {result['queued']:,}."
    elif result["queued"]:
        yield f"Queued for the provider: {result['queued']:,}. See `memspool status`."
    else:
        yield "Nothing was queued for the provider."
