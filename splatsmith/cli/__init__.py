"""The `splatsmith` command.

Each sub-command is a module here with `configure_parser(parser)` and `run_command(arguments)`.
Only the requested one is imported, so that no command waits for another's libraries.
"""

import argparse
import importlib
import io
import sys
from collections.abc import Sequence

from .. import __version__
from ..core.errors import SplatsmithError

_COMMANDS = {
    "train": "train splats on a capture and prune them",
    "prune": "prune a splat file, with or without its photos",
    "resume": "continue a job from its last checkpoint",
    "solve": "find the cameras of photos or a video",
    "convert": "write a splat file in another format",
    "info": "describe a splat file",
    "render": "render a splat file to an image",
    "doctor": "check what works on this machine",
}


def main(argv: Sequence[str] | None = None) -> int:
    argv = sys.argv[1:] if argv is None else argv
    parser = argparse.ArgumentParser(
        prog="splatsmith", description="Train, prune and convert 3D Gaussian splats."
    )
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, summary in _COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=summary)
        if argv and argv[0] == name:
            module = importlib.import_module(f".{name}", __name__)
            module.configure_parser(command)
            command.set_defaults(run=module.run_command)
    arguments = parser.parse_args(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A pipe on Windows has a code page, in which most scripts' file names cannot be written.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        arguments.run(arguments)
    except (SplatsmithError, OSError) as error:
        print(error, file=sys.stderr)
        return 1
    except MemoryError:
        print("The computer ran out of memory.", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("Stopped.", file=sys.stderr)
        return 130
    return 0
