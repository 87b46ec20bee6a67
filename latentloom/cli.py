"""The command line."""

import argparse
import io
import logging
import os
import shutil
import sys
from collections.abc import Callable, Sequence
from importlib.metadata import version
from typing import Any

from latentloom import reference, wiring
from latentloom.building import read
from latentloom.engine import formats
from latentloom.engine.errors import LatentloomError, did_you_mean
from latentloom.engine.formats import strict_json
from latentloom.engine.formats.schema import schema as schema_of
from latentloom.running import run, validate
from latentloom.settings import OPTIONS, Settings, variable

Command = Callable[[argparse.Namespace, Settings], None]


def convert(arguments: argparse.Namespace, settings: Settings) -> None:
    """print a workflow in another format"""
    registry = wiring.make_registry(settings)
    graph = read(arguments.file, registry).with_values(dict(arguments.set))
    for notice in graph.notices:
        print(notice, file=sys.stderr)
    print(strict_json.standard(formats.write(graph, registry, arguments.to), indent=2))


def schema(arguments: argparse.Namespace, settings: Settings) -> None:
    """print the JSON Schema of our workflow file"""
    print(strict_json.standard(schema_of(wiring.make_registry(settings))))


def nodes(arguments: argparse.Namespace, settings: Settings) -> None:
    """list the node types, or describe some"""
    registry = wiring.make_registry(settings)
    for name in arguments.names:
        if name not in registry:
            raise LatentloomError(f"there is no node type {name!r}{did_you_mean(name, registry)}")
    if arguments.names:
        print("\n\n".join(reference.page(registry[name]) for name in arguments.names))
    else:
        print("\n".join(map(reference.summary, dict.fromkeys(registry.values()))))


def cache(arguments: argparse.Namespace, settings: Settings) -> None:
    """show or clear the cache of results on disk"""
    disk = wiring.make_executor(settings).cache.disk
    if arguments.action == "clear":
        disk.clear()
    if arguments.action == "clear-work":
        shutil.rmtree(settings.data / "work", ignore_errors=True)
    sizes = [entry.size for entry in disk.entries()]
    print(f"{disk.folder}: {len(sizes)} entries, {sum(sizes) / 1e6:,.1f} of {disk.budget / 1e6:,.0f} MB")
    if work := [path.stat().st_size for path in settings.data.glob("work/*/*")]:
        print(f"{settings.data / 'work'}: {sum(work) / 1e6:,.1f} MB of training progress and results")


def serve(arguments: argparse.Namespace, settings: Settings) -> None:
    """serve the editor and the HTTP API (the default command)"""
    from latentloom.serving import serve

    serve(settings, arguments.host, arguments.port, arguments.token, arguments.previews, arguments.allow_origin)


COMMANDS = {command.__name__ for command in (run, validate, convert, schema, nodes, cache, serve)}


def _assignment(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"{text!r} is not NAME=VALUE")
    return name.strip(), value


def parser() -> argparse.ArgumentParser:
    # Suppressed defaults let a setting stand before or after the command.
    shared = argparse.ArgumentParser(add_help=False, argument_default=argparse.SUPPRESS)
    for name, option in OPTIONS.items():
        flag = "--" + name.replace("_", "-")
        form: dict[str, Any] = {"metavar": option.placeholder} if option.placeholder else {"action": "store_true"}
        shared.add_argument(flag, **form, help=f"{option.help} [{variable(name)}]")
    shared.add_argument("--traceback", action="store_true", help="show where an error came from")
    whole = argparse.ArgumentParser("latentloom", description="Stable Diffusion workflows.", parents=[shared])
    whole.add_argument("--version", action="version", version=version("latentloom"))
    commands = whole.add_subparsers(title="commands")

    def command(function: Command) -> argparse.ArgumentParser:
        added = commands.add_parser(function.__name__, help=function.__doc__, parents=[shared])
        added.set_defaults(command=function)
        return added

    for reader in (running := command(run), command(validate), converting := command(convert)):
        reader.add_argument("file", help="a workflow of ours or ComfyUI's, a picture with one, or a template's name")
        about = "set one of the workflow's named inputs, or NODE.INPUT"
        reader.add_argument("--set", metavar="NAME=VALUE", type=_assignment, action="append", default=[], help=about)
    running.add_argument("--dry-run", action="store_true", help="say what would run, and why")
    about = "run for each value, such as cfg=4,7,10 or seed=1..4, and save a grid"
    running.add_argument("--sweep", metavar="NAME=VALUES", type=_assignment, action="append", default=[], help=about)
    tables = running.add_mutually_exclusive_group()
    tables.add_argument("--rows", metavar="FILE", help="run once for each row of a CSV or JSON Lines file")
    tables.add_argument("--each", metavar="NAME=DIR", type=_assignment, help="run once for each picture in a folder")
    converting.add_argument(
        "--to", choices=formats.WRITERS, required=True, help="ComfyUI's API or editor format, or ours"
    )
    command(schema)
    command(nodes).add_argument("names", nargs="*", metavar="TYPE")
    command(cache).add_argument("action", nargs="?", choices=("show", "clear", "clear-work"), default="show")
    serving = command(serve)
    for name, default, about in (
        ("port", "8188", "0 takes any free one"),
        ("host", "127.0.0.1", "any address but loopback needs a token"),
        ("token", "", "the secret that clients must send"),
    ):
        value, kind = os.environ.get(variable(name)) or default, int if name == "port" else str
        serving.add_argument(f"--{name}", default=value, type=kind, help=f"{about} [{variable(name)}]")
    serving.add_argument("--previews", action="store_true", help="send live previews to every ComfyUI client")
    about = "let another site's pages use the server"
    form = {"nargs": "?", "const": "*", "action": "append", "default": [], "metavar": "ORIGIN"}
    serving.add_argument("--allow-origin", "--enable-cors-header", **form, help=about)
    return whole


def main(argv: Sequence[str] | None = None) -> int:
    words, grammar = list(sys.argv[1:] if argv is None else argv), parser()
    has_command = not {*COMMANDS, "-h", "--help", "--version"}.isdisjoint(words) or (words and words[0][:1] != "-")
    arguments = grammar.parse_args(words if has_command else ["serve", *words])
    if "command" not in arguments:
        grammar.error("give a command")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="surrogateescape")  # on Windows a pipe is not UTF-8
    if argv is None:
        wiring.calm_the_collector()
    logging.basicConfig(format="%(message)s")
    try:
        settings = Settings.resolve(**{name: getattr(arguments, name, None) for name in OPTIONS})
        if settings.models != settings.data / "models" and not settings.models.exists():
            print(f"the models folder {settings.models} does not exist; a download would make it", file=sys.stderr)
        arguments.command(arguments, settings)
    except (LatentloomError, OSError) as error:
        if "traceback" in arguments:
            raise
        print("\n".join(f"error: {line}" for line in str(error).splitlines()), file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("cancelled; the nodes that finished are cached", file=sys.stderr)
        return 130
    return 0
