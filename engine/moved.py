"""Finding the models that a workflow names, where this user keeps them in other subfolders."""

from dataclasses import replace
from functools import cache

from latentloom.engine.errors import Problem
from latentloom.engine.folders import DATA_FOLDERS, Folders
from latentloom.engine.graph import Graph
from latentloom.engine.inputs import File
from latentloom.engine.node import Registry


def relocated(graph: Graph, registry: Registry, folders: Folders) -> Graph:
    """With a notice for each name that it changes."""
    nodes, notices, elsewhere = dict(graph.nodes), [], cache(folders.elsewhere)
    for key, node in graph.nodes.items():
        declared = registry[node.type].inputs if node.type in registry and not node.mode else {}
        for name, value in node.inputs.items():
            kind = declared[name].kind if name in declared else None
            is_model = isinstance(kind, File) and kind.folder not in DATA_FOLDERS and isinstance(value, str)
            if kind and is_model and len(places := elsewhere(kind.folder, value)) == 1:
                nodes[key] = nodes[key].with_inputs({name: places[0]})
                notices.append(Problem("moved", f"{value} is not there; using {places[0]}", key, node.type, name))
    return replace(graph, nodes=nodes, notices=(*graph.notices, *notices)) if notices else graph
