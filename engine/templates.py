"""Text in a workflow that is filled in from the rest of it, after the user's values have been set."""

import random
import re
from collections.abc import Iterator
from dataclasses import replace

from latentloom.engine import limits
from latentloom.engine.expansion import Expansion
from latentloom.engine.graph import Graph, Link, Node, Target
from latentloom.engine.inputs import Int, Kind, Text
from latentloom.engine.node import REQUIRED, Registry
from latentloom.engine.outputs import Prefix

TOKEN = re.compile(r"%([^%]+)%")


def with_parsed_values(graph: Graph, registry: Registry) -> Graph:
    """With numbers and flags that came as text in their own types."""
    nodes = dict(graph.nodes)
    for (key, name), kind, value in literals(graph, registry):
        if isinstance(value, str) and (parsed := kind.parsed(value)) is not value:
            nodes[key] = nodes[key].with_inputs({name: parsed})
    return replace(graph, nodes=nodes)


def filled_in(graph: Graph, registry: Registry) -> Graph:
    """With each {a|b} chosen by the workflow's seeds, and each %NODE.INPUT% in a file prefix replaced."""
    seeds, prompts, prefixes = set(), [], []
    for target, kind, value in literals(graph, registry):
        if isinstance(kind, Int) and kind.is_seed and not graph.nodes[target.node].mode:
            seeds.add(str(value).removesuffix(".0"))
        elif isinstance(value, str) and len(value) <= limits.TEXT_CHARACTERS:
            if isinstance(kind, Prefix) and "%" in value:
                prefixes.append((target, value))
            elif isinstance(kind, Text) and kind.multiline and graph.nodes[target.node].has_choices:
                prompts.append((target, value))
    nodes, seed, expansion = dict(graph.nodes), " ".join(sorted(seeds)), Expansion()

    def put(target: Target, text: str) -> None:
        nodes[target.node] = replace(nodes[target.node].with_inputs({target.input: text}), has_choices=False)

    def value_of(match: re.Match[str]) -> str:
        # One without a dot, such as %width%, is for the node to fill in.
        if "." not in match[1] or not (targets := graph.targets(match[1])):
            return match[0]
        value = _value_or_default(nodes[targets[0].node], targets[0].input, registry)
        expansion.add(text := as_file_name(value) if isinstance(value, str | int | float) else match[0])
        return text

    for target, text in prompts:
        has_choice = "{" in text
        expansion.add(seed, times=has_choice)
        put(target, chosen(text, random.Random(ascii((seed, text)) if has_choice else 0)))
    for target, text in prefixes:
        put(target, TOKEN.sub(value_of, text))
    return replace(graph, nodes=nodes)


def tokens_in(graph: Graph, registry: Registry) -> list[Target]:
    """The inputs that file prefixes quote."""
    prefixes = (str(value) for _, kind, value in literals(graph, registry) if isinstance(kind, Prefix))
    return [Target.parse(token, graph.nodes) for prefix in prefixes for token in TOKEN.findall(prefix)]


def literals(graph: Graph, registry: Registry) -> Iterator[tuple[Target, Kind, object]]:
    for node_id, node in graph.nodes.items():
        declared = registry[node.type].inputs if node.type in registry else {}
        for name, one in declared.items():
            value = node.inputs.get(name, one.default)
            if value is not None and value is not REQUIRED and not isinstance(value, Link):
                yield Target(node_id, name), one.kind, value


def _value_or_default(node: Node, name: str, registry: Registry) -> object:
    declared = registry[node.type].inputs.get(name) if node.type in registry else None
    return node.inputs.get(name, declared and declared.default)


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
