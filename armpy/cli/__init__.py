"""The `armpy` command. Commands import their tools as they run, so that `--help` is quick."""


def main() -> None:
    from armpy.cli.commands import app

    app(prog_name="armpy")
