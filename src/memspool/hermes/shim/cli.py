"""`hermes memspool COMMAND` runs `memspool COMMAND` on Hermes's profile."""

import argparse


def register_cli(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "memspool_arguments",
        nargs=argparse.REMAINDER,
        metavar="COMMAND",
        help="status (the default), flush, jobs, or any other command of memspool",
    )


def memspool_command(arguments: argparse.Namespace) -> None:
    from memspool.hermes import run_command

    raise SystemExit(run_command(arguments.memspool_arguments or ["status"]))
