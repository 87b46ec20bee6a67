"""Finding the models that a workflow names, where this user keeps them in other subfolders."""

from dataclasses import replace
from functools import cache

from latentloom.engine.errors import Problem
from latentloom.engine.folders import DATA_FOLDERS, Folders, last_part
from latentloom.engine.graph import Graph
from latentloom.engine.inputs import File
from latentloom.engine.node import Registry


def relocated(graph: Graph, registry: Registry, folders: Folders) -> Graph:
    """With a notice for each name that it changes."""
    by_last_part = cache(folders.names_by_last_part)

    def elsewhere(folder: str, name: str) -> list[str]:
        if folder in DATA_FOLDERS or not folders.is_misplaced(folder, name):
            return []
        places = by_last_part(folder).get(last_part(name), [])
        return [] if name.replace("\\", "/") in places else places  # a cluster lists what only its workers have

    nodes, notices = dict(graph.nodes), []
    for key, node in graph.nodes.items():
        declared = registry[node.type].inputs if node.type in registry and not node.mode else {}
        for name, value in node.inputs.items():
            kind = declared[name].kind if name in declared else None
            if isinstance(kind, File) and isinstance(value, str) and len(places := elsewhere(kind.folder, value)) == 1:
                nodes[key] = nodes[key].with_inputs({name: places[0]})
                notices.append(Problem("moved", f"{value} is not there; using {places[0]}", key, node.type, name))
    return replace(graph, nodes=nodes, notices=(*graph.notices, *notices)) if notices else graph
