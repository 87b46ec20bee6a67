"""A workflow used as a node. Its nodes take that node's place, under ids such as OUTER:INNER."""

import re
from collections.abc import Mapping
from dataclasses import replace

from latentloom.engine import limits
from latentloom.engine.errors import InvalidWorkflow, Problem, brief
from latentloom.engine.expansion import Expansion
from latentloom.engine.graph import Graph, Link, Node, Target
from latentloom.engine.templates import TOKEN

NESTED = "Workflow"


def inlined(graph: Graph, nested: Mapping[str, Graph], expansion: Expansion) -> Graph:
    if not nested:
        return graph
    nodes: dict[str, Node] = {}
    inner = {key: _placed(key, graph.nodes[key], child, expansion) for key, child in nested.items()}
    for key, node in graph.nodes.items():
        for own_key, own in (inner[key].nodes if key in inner else {key: node}).items():
            if own_key in nodes:
                raise _refusal(key, f"would give a second node the id {own_key}")
            nodes[own_key] = own

    handed_over: set[str | None] = set()  # output nodes whose work the outer workflow takes instead
    ends: dict[Link, Link] = {}

    def rewired(start: Link) -> Link:
        link, passed = start, set()
        while link.node in inner and link not in ends:  # an output may be an input that is handed straight on
            if link in passed:
                raise _refusal(link.node, "is part of a cycle")
            passed.add(link)
            link, saver = _result(link, inner[link.node])
            handed_over.add(saver)
        ends.update(dict.fromkeys(passed, link := ends.get(link, link)))
        expansion.add(link)
        return link if start.otherwise is None else replace(link, otherwise=start.otherwise)

    def targets(target: Target) -> tuple[Target, ...]:
        if target.node not in inner:
            return (target,)
        if not (within := nested[target.node].targets(target.input)):
            raise _refusal(target.node, nested[target.node].why_unknown(target.input))
        expansion.add(within)
        expansion.add(target.node, times=len(within))
        return tuple(Target(f"{target.node}:{key}", name) for key, name in within)

    nodes = {
        key: node.with_inputs({name: rewired(link) for name, link in node.links.items() if link.node in inner})
        for key, node in nodes.items()
    }
    idle = handed_over.copy()
    if strays := [of for of in graph.outputs.values() if of in inner]:
        raise _refusal(
            str(strays[0]), 'is not an output node; name one of its outputs as {"from": NODE, "output": NAME}'
        )
    outputs = {name: of if isinstance(of, str) else rewired(of) for name, of in graph.outputs.items()}
    read = {source for node in nodes.values() for source in node.sources}
    read |= {of.node for of in outputs.values() if isinstance(of, Link)}
    nodes = {  # one that others read from must still hand its input on
        key: replace(node, mode=node.mode or "bypassed") if key in idle else node
        for key, node in nodes.items()
        if key in read or key not in idle
    }
    offered = {f"{key}.{name}": (Target(key, name),) for key, child in nested.items() for name in child.inputs}
    found = {
        name: [one for to in all_to for one in targets(to)] for name, all_to in {**graph.inputs, **offered}.items()
    }
    inputs = {name: kept for name, to in found.items() if (kept := tuple(one for one in to if one.node in nodes))}
    notices = tuple(notice for child in inner.values() for notice in child.notices)[: limits.PROBLEMS_REPORTED]
    return replace(graph, nodes=nodes, inputs=inputs, outputs=outputs, notices=notices)


def _placed(key: str, holder: Node, child: Graph, expansion: Expansion) -> Graph:
    """The child under its new ids, with the holder's inputs set."""
    if holder.mode == "bypassed":
        raise _refusal(key, "cannot be bypassed; mute it, or bypass nodes inside it")

    def outer_id(own: str) -> str:
        expansion.add(key)
        return f"{key}:{own}"

    def token(match: re.Match[str]) -> str:
        return f"%{outer_id(match[1])}%" if Target.parse(match[1], child.nodes).node in child.nodes else match[0]

    def moved(value: object, name: str) -> object:
        if isinstance(value, str) and name == "filename_prefix":
            return TOKEN.sub(token, value)
        return replace(value, node=outer_id(value.node)) if isinstance(value, Link) else value

    renamed = {
        own: replace(
            node,
            inputs={name: moved(value, name) for name, value in node.inputs.items()},
            mode=holder.mode or node.mode,
            has_choices=holder.has_choices or node.has_choices,
        )
        for own, node in child.nodes.items()
    }
    try:
        filled = replace(child, nodes=renamed).with_values(holder.inputs)
    except InvalidWorkflow as error:
        raise InvalidWorkflow(*(replace(problem, node=key, node_type=NESTED) for problem in error.problems)) from None
    for name, value in holder.inputs.items():
        expansion.add(value, times=len(filled.supplied[name]))
    outputs = {
        name: outer_id(of) if isinstance(of, str) else replace(of, node=outer_id(of.node))
        for name, of in child.outputs.items()
    }
    return Graph({outer_id(own): node for own, node in filled.nodes.items()}, outputs=outputs, notices=child.notices)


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
