"""Other people's nodes: Python files in a folder, and installed packages with an entry point."""

import importlib.util
import logging
import sys
from collections.abc import Callable
from functools import partial
from importlib.metadata import entry_points
from pathlib import Path
from types import ModuleType

from latentloom.engine.node import NodeType, Registry, nodes_in, registry_of

log = logging.getLogger(__name__)

ENTRY_POINT_GROUP = "latentloom.nodes"


def with_plugins(built_in: Registry, folder: Path) -> dict[str, NodeType]:
    """A broken plug-in is reported and left out, and so is one that would replace another's node."""
    loaders: dict[str, Callable[[], ModuleType]] = {p.name: p.load for p in entry_points(group=ENTRY_POINT_GROUP)}
    loaders |= {path.name: partial(_import, path) for path in sorted(folder.glob("[!._]*.py"))}
    registry = dict(built_in)
    for name, load in loaders.items():
        try:
            registry = registry_of([*registry.values(), *nodes_in(load())])
        except (Exception, SystemExit) as error:
            log.error("The plug-in %s was left out: %s: %s", name, type(error).__name__, error)
    return registry


def _import(path: Path) -> ModuleType:
    spec = importlib.util.spec_from_file_location(f"latentloom_plugin_{path.stem}", path)
    assert spec is not None
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    # Not the loader's exec_module: its bytecode cache misses an edit made within a second of the last.
    exec(compile(path.read_bytes(), path, "exec"), vars(module))
    return module
