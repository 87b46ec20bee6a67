"""Text in a workflow that is filled in from the rest of it, after the user's values have been set."""

import random
import re
from dataclasses import replace

from latentloom.engine import limits
from latentloom.engine.graph import Graph, Link, Target
from latentloom.engine.inputs import Int
from latentloom.engine.node import Registry
from latentloom.engine.outputs import Prefix


def filled_in(graph: Graph, registry: Registry) -> Graph:
    """With each {a|b} chosen by the workflow's seeds, and each %NODE.INPUT% in a file prefix replaced."""
    seeds, prefixes = [], []
    for node_id, node in graph.nodes.items():
        declared = registry[node.type].inputs if node.type in registry else {}
        for name, value in node.inputs.items():
            kind = declared[name].kind if name in declared else None
            if isinstance(kind, Int) and kind.is_seed and not isinstance(value, Link):
                seeds.append(str(value))
            elif isinstance(kind, Prefix) and isinstance(value, str) and "%" in value:
                prefixes.append(Target(node_id, name))
    nodes, seed = dict(graph.nodes), " ".join(sorted(set(seeds)))

    def value_of(match: re.Match[str]) -> str:
        node_id, name = Target.parse(match[1], nodes)
        value = nodes[node_id].inputs.get(name) if node_id in nodes else None
        return match[0] if value is None or isinstance(value, Link) else as_file_name(value)

    for target in (*graph.with_choices, *prefixes):
        node = nodes[target.node]
        if isinstance(text := node.inputs[target.input], str) and len(text) <= limits.TEXT_CHARACTERS:
            is_prefix = isinstance(registry[node.type].inputs[target.input].kind, Prefix)
            text = (
                re.sub(r"%([^%]+)%", value_of, text) if is_prefix else chosen(text, random.Random(ascii((seed, text))))
            )
            nodes[target.node] = replace(node, inputs={**node.inputs, target.input: text})
    return replace(graph, nodes=nodes, with_choices=())


def as_file_name(value: object) -> str:
    return re.sub(r'[/\\<>:"|?*%\x00-\x1f]', "_", str(value)[:255])


def chosen(text: str, dice: random.Random) -> str:
    """One option of each {a|b}, which may nest, and no // or /* */ comments. A backslash makes {, | or } text."""
    groups: list[list[list[str]]] = [[[]]]  # the open braces, each with its options so far
    for piece in re.findall(r"\\[{|}]|//[^\n]*|/\*.*?(?:\*/|$)|.", text, re.DOTALL):
        if piece == "{":
            groups.append([[]])
        elif piece == "|" and len(groups) > 1:
            groups[-1].append([])
        elif piece == "}" and len(groups) > 1:
            option = "".join(dice.choice(groups.pop()))
            groups[-1][-1].append(option)
        elif not piece.startswith(("//", "/*")):
            groups[-1][-1].append(piece[-1])
    return "{".join("|".join(map("".join, options)) for options in groups)  # an unclosed brace stays as text
