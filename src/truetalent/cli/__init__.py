"""The `truetalent` command. It passes flags to the library as keywords, and shows what comes back."""

import gc
import io
import sys
from collections.abc import Callable, Sequence
from inspect import Parameter, Signature
from typing import Annotated, Any

import typer

from truetalent import __version__
from truetalent.cli.flags import annotation
from truetalent.cli.verbs import VERBS, Verb

_EXAMPLE = "\b\nStart with:\n  truetalent demo\n  truetalent regress --help"


def main(arguments: Sequence[str] | None = None) -> None:
    arguments = sys.argv[1:] if arguments is None else arguments
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")  # a name must not fail for want of a letter
    # Imports leave no garbage, and looking for it in them is a quarter of a short run. `run` turns this on again.
    gc.disable()
    try:
        _app(arguments[0] if arguments else "")(arguments or ["--help"], prog_name="truetalent")
    except KeyboardInterrupt:
        sys.exit(130)
    finally:
        gc.enable()


def _app(chosen: str) -> typer.Typer:
    """With only the verb that is being run, if it is one."""
    app = typer.Typer(
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
    )
    app.callback(help="Separate skill from luck.", epilog=_EXAMPLE)(_top)
    for name, verb in VERBS.items():
        if name == chosen or chosen not in VERBS:
            examples = "\n  ".join(f"truetalent {name} {example}".strip() for example in verb.examples)
            app.command(name, help=verb.help, epilog=f"\b\nExample:\n  {examples}")(_command(name, verb))
    return app


def _version(asked: bool) -> None:
    if asked:
        print(f"truetalent {__version__}")
        raise typer.Exit


def _top(_: Annotated[bool, typer.Option("--version", callback=_version, help="Show the version.")] = False) -> None:
    pass


def _command(name: str, verb: Verb) -> Callable[..., None]:
    """A function with a parameter for each of the verb's flags, which is how Typer learns of them."""

    def run(**given: Any) -> None:
        from truetalent.cli.running import run

        # What is not given is left to the library's defaults.
        run(name, verb, {flag: value for flag, value in given.items() if value is not None and value is not False})

    flags = {flag.rstrip("!"): Parameter.empty if flag.endswith("!") else None for flag in verb.flags.split()}
    run.__annotations__ = {flag: annotation(flag, name) for flag in flags}
    parameters = [Parameter(flag, Parameter.KEYWORD_ONLY, default=default) for flag, default in flags.items()]
    run.__signature__ = Signature(parameters)  # type: ignore[attr-defined]
    return run
