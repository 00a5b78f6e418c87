"""The `armpy` command. Commands import their tools as they run, so that `--help` is quick."""

import io
import sys


def main() -> None:
    from armpy.cli.commands import app

    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # names may be in any script
    app(prog_name="armpy")
