"""The `truetalent` command. It passes flags to the library as keywords, and shows what comes back."""

import gc
import sys
from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any

import click

from truetalent.cli import streams
from truetalent.cli.flags import ARGUMENTS, EITHER_WAY, parameter
from truetalent.cli.verbs import VERBS, Verb
from truetalent.errors import Error
from truetalent.version import __version__

_PRINTS_ONLY = {"-h", "--help", "--version"}
_EXAMPLE = "\b\nStart with:\n  truetalent app\n  truetalent demo\n  truetalent regress --help"


def main(arguments: Sequence[str] | None = None) -> None:
    arguments = sys.argv[1:] if arguments is None else arguments
    streams.prepare()
    # Imports leave no garbage, and looking for it in them is a quarter of a short run. `run` turns this on again.
    gc.disable()
    try:
        with streams.printing() if not arguments or _PRINTS_ONLY & set(arguments) else nullcontext():
            _app(arguments[0] if arguments else "")(list(arguments or ["--help"]), prog_name="truetalent")
    except KeyboardInterrupt:
        sys.exit(130)
    finally:
        gc.enable()


def _app(chosen: str) -> click.Group:
    """With only the verb that is being run, if it is one."""
    app = click.Group(
        commands=[_command(name, verb) for name, verb in VERBS.items() if name == chosen or chosen not in VERBS],
        help="Separate skill from luck.",
        epilog=_EXAMPLE,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
    )
    return click.version_option(__version__, message="%(prog)s %(version)s")(app)


def _serve(port: int | None, no_browser: bool) -> None:
    from truetalent.app.serving import serve

    gc.enable()
    try:
        serve(port or 0, browser=not no_browser)
    except Error as error:
        print(error, file=sys.stderr)
        sys.exit(2)


def _command(name: str, verb: Verb) -> click.Command:
    def run(**given: Any) -> None:
        if name == "app":
            return _serve(**given)
        from truetalent.cli.running import run

        # What is not given is left to the library's defaults.
        given = {flag: value for flag, value in given.items() if value not in (None, ())}
        given = {flag: value for flag, value in given.items() if value is not False or flag in EITHER_WAY}
        try:
            run(name, verb, {flag: list(value) if isinstance(value, tuple) else value for flag, value in given.items()})
        except KeyboardInterrupt:  # before Click can add a line of its own
            sys.exit(130)

    flags = [parameter(flag, name) for flag in verb.flags.split()]
    arguments = [f"{flag.human_readable_name}: {ARGUMENTS[flag.name]}" for flag in flags if flag.name in ARGUMENTS]
    examples = "\n  ".join(f"truetalent {name} {example}".strip() for example in verb.examples)
    text = "\n\n".join([verb.help, *arguments])
    return click.Command(name, callback=run, params=flags, help=text, epilog=f"\b\nExample:\n  {examples}")
