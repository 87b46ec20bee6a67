"""A workflow used as a node. Its nodes take that node's place, under ids such as OUTER:INNER."""

import re
from collections.abc import Mapping
from dataclasses import replace

from latentloom.engine.errors import InvalidWorkflow, Problem, brief
from latentloom.engine.graph import Graph, Link, Node, Target

NESTED = "Workflow"


def inlined(graph: Graph, nested: Mapping[str, Graph]) -> Graph:
    if not nested:
        return graph
    nodes: dict[str, Node] = {}
    inner = {key: _placed(key, graph.nodes[key], child) for key, child in nested.items()}
    for key, node in graph.nodes.items():
        for own_key, own in (inner[key].nodes if key in inner else {key: node}).items():
            if own_key in nodes:
                raise _refusal(key, f"would give a second node the id {own_key}")
            nodes[own_key] = own

    handed_over: set[str | None] = set()  # output nodes whose work the outer workflow takes instead

    def rewired(link: Link) -> Link:
        passed = set()
        while link.node in inner:  # an output may be an input that is handed straight on
            if link in passed:
                raise _refusal(link.node, "is part of a cycle")
            passed.add(link)
            link, saver = _result(link, inner[link.node])
            handed_over.add(saver)
        return link

    def targets(target: Target) -> tuple[Target, ...]:
        if target.node not in inner:
            return (target,)
        try:
            return tuple(Target(f"{target.node}:{n}", name) for n, name in nested[target.node].targets(target.input))
        except LookupError as error:
            raise _refusal(target.node, f"cannot set {target.input}: {error}") from None

    nodes = {
        key: replace(node, inputs={**node.inputs, **{name: rewired(link) for name, link in node.links.items()}})
        for key, node in nodes.items()
    }
    nodes = {key: node for key, node in nodes.items() if key not in handed_over}
    offered = {f"{key}.{name}": (Target(key, name),) for key, child in nested.items() for name in child.inputs}
    found = {
        name: [one for to in all_to for one in targets(to)] for name, all_to in {**graph.inputs, **offered}.items()
    }
    inputs = {name: kept for name, to in found.items() if (kept := tuple(one for one in to if one.node in nodes))}
    if strays := [of for of in graph.outputs.values() if of in inner]:
        raise _refusal(
            str(strays[0]), 'is not an output node; name one of its outputs as {"from": NODE, "output": NAME}'
        )
    outputs = {name: of if isinstance(of, str) else rewired(of) for name, of in graph.outputs.items()}
    notices = tuple(notice for child in inner.values() for notice in child.notices)
    return replace(graph, nodes=nodes, inputs=inputs, outputs=outputs, notices=notices)


def _placed(key: str, holder: Node, child: Graph) -> Graph:
    """The child under its new ids, with the holder's inputs set."""
    if holder.mode == "bypassed":
        raise _refusal(key, "cannot be bypassed; mute it, or bypass nodes inside it")

    def token(match: re.Match[str]) -> str:
        return f"%{key}:{match[1]}%" if Target.parse(match[1], child.nodes).node in child.nodes else match[0]

    def moved(value: object, name: str = "") -> object:
        if isinstance(value, str) and name == "filename_prefix":
            return re.sub(r"%([^%]+)%", token, value)
        return replace(value, node=f"{key}:{value.node}") if isinstance(value, Link) else value

    renamed = {
        own: replace(node, mode=holder.mode or node.mode, inputs={n: moved(v, n) for n, v in node.inputs.items()})
        for own, node in child.nodes.items()
    }
    try:
        nodes = replace(child, nodes=renamed).with_values(holder.inputs).nodes
    except InvalidWorkflow as error:
        raise InvalidWorkflow(*(replace(problem, node=key, node_type=NESTED) for problem in error.problems)) from None
    outputs = {
        name: f"{key}:{of}" if isinstance(of, str) else replace(of, node=f"{key}:{of.node}")
        for name, of in child.outputs.items()
    }
    return Graph({f"{key}:{own}": node for own, node in nodes.items()}, outputs=outputs, notices=child.notices)


def _result(link: Link, child: Graph) -> tuple[Link, str | None]:
    """What a named output stands for. For an output node, that is what it would have saved; its id comes second."""
    names = list(child.outputs)
    name = names[link.output] if isinstance(link.output, int) and 0 <= link.output < len(names) else link.output
    if isinstance(name, int) or name not in child.outputs:
        offer = f"its outputs are {', '.join(names)}" if names else 'give its workflow some "outputs"'
        raise _refusal(link.node, f"has no output {brief(link.output)}; {offer}")
    if isinstance(source := child.outputs[name], Link):
        return source, None
    if len(links := list(child.nodes[source].links.values())) != 1:
        raise _refusal(link.node, f"cannot hand on its output {name}, because node {source} has {len(links)} links")
    return links[0], source


def _refusal(node: str, message: str) -> InvalidWorkflow:
    return InvalidWorkflow(Problem("invalid_prompt", message, node, NESTED))
