"""The node reference, from the nodes' signatures."""

from latentloom.engine.node import REQUIRED, NodeType
from latentloom.nodes import BUILT_IN


def summary(node_type: NodeType) -> str:
    return f"{node_type.category:16}{node_type.name:30} {node_type.description.splitlines()[0]}"


def page(node_type: NodeType) -> str:
    lines = [f"## {' or '.join([node_type.name, *node_type.aliases])}", "", node_type.description, ""]
    for name, declared in node_type.inputs.items():
        default = "" if declared.default is REQUIRED else f" (default {declared.default})"
        lines.append(f"- `{name}`: {declared.kind.describe()}{default}")
    if node_type.outputs:
        lines += ["", "Outputs: " + ", ".join(f"`{output.name.lower()}`" for output in node_type.outputs)]
    return "\n".join(lines)


if __name__ == "__main__":
    print("# Nodes\n\n`make docs` writes this page from the nodes' signatures. `latentloom nodes TYPE` prints one.\n")
    print("\n\n".join(map(page, dict.fromkeys(BUILT_IN.values()))))
