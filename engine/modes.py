"""Muted nodes drop out of a graph, and bypassed ones hand an input on."""

from dataclasses import replace
from functools import cache
from itertools import chain

from latentloom.engine.expansion import Expansion
from latentloom.engine.graph import Graph, Link, Node
from latentloom.engine.inputs import Socket
from latentloom.engine.node import Registry


def active_only(graph: Graph, registry: Registry) -> Graph:
    if not any(node.mode for node in graph.nodes.values()):
        return graph
    ends: dict[tuple[Link, str], Link | None] = {}
    expansion = Expansion()

    @cache
    def slots_of(key: str) -> list[tuple[str, str]]:
        return list(input_sockets(graph.nodes[key], registry).items())

    def handed_on(link: Link, socket: str) -> Link | None:
        """The input in the same place as the output if its type fits, else the first that does."""
        node, slots = graph.nodes[link.node], slots_of(link.node)
        index = output_index(node, link.output, registry) or 0
        for name, kind in chain(slots[index : index + 1], slots):
            expansion.add((name, kind))
            if "*" in (kind, socket) or kind == socket:
                return value if isinstance(value := node.inputs.get(name), Link) else None
        return None

    def followed(link: Link | None, socket: str) -> Link | None:
        trail: dict[tuple[Link, str], None] = {}
        while link and (source := graph.nodes.get(link.node)) and source.mode:
            if (link, socket) in ends or (link, socket) in trail:
                link = ends.get((link, socket))
                break
            trail[link, socket] = None
            link = handed_on(link, socket) if source.mode == "bypassed" else None
        ends.update(dict.fromkeys(trail, link))
        return link

    def rewired(node: Node) -> Node:
        inputs, sockets = dict(node.inputs), input_sockets(node, registry)
        for name, link in node.links.items():
            inputs[name] = followed(link, sockets.get(name, "*")) or link.otherwise
            if inputs[name] is None:
                del inputs[name]
        return replace(node, inputs=inputs)

    return replace(graph, nodes={key: rewired(node) for key, node in graph.nodes.items() if not node.mode})


def input_sockets(node: Node, registry: Registry) -> dict[str, str]:
    """The type of each input that is drawn as a socket, in order: those that need a link, then linked widgets."""
    if node.type not in registry:
        drawn = {slot["name"]: slot["type"] for slot in node.foreign.get("inputs", ())}
        return drawn | {name: "*" for name in node.links if name not in drawn}
    kinds = {name: declared.kind for name, declared in registry[node.type].inputs.items()}
    names = [*(name for name, kind in kinds.items() if isinstance(kind, Socket)), *node.links]
    return {name: (kinds[name].socket or "COMBO") if name in kinds else "*" for name in names}


def output_index(node: Node, output: int | str, registry: Registry) -> int | None:
    if node.type in registry:
        return registry[node.type].output_index(output)
    if isinstance(output, int):
        return output
    wanted, slots = output.lower(), node.foreign.get("outputs", ())
    return next((index for index, slot in enumerate(slots) if slot["name"].lower() == wanted), None)
