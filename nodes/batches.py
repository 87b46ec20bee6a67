"""The workflow that makes one picture of a batch alone, for that picture to carry."""

from dataclasses import replace

from latentloom.engine.graph import Graph, Link, Node, sources_first

CANVASES = ("EmptyLatentImage", "EmptyLatent")
# These treat each latent or picture of a batch apart from the others, and keep its place in the noise.
ONE_BY_ONE = {
    "KSampler": "latent_image",
    "KSamplerAdvanced": "latent_image",
    "SamplerCustom": "latent_image",
    "SamplerCustomAdvanced": "latent_image",
    "LatentUpscale": "samples",
    "LatentUpscaleBy": "samples",
    "VAEDecode": "samples",
    "VAEDecodeTiled": "samples",
    "ImageScale": "image",
    "ImageScaleBy": "image",
    "ImageUpscaleWithModel": "image",
    "SaveImage": "images",
    "PreviewImage": "images",
}
# Through these a picture or mask reaches a sampler from the side, and it may be a batch of its own.
PICTURE_INPUTS = {"image", "mask", "pixels"}


def alone(graph: Graph, saver: str, index: int, count: int) -> Graph:
    """It computes only that picture where that is sure to be the same; else it takes it from the whole batch."""
    if count == 1 or "images" not in graph.nodes[saver].inputs:
        return graph
    if canvas := _canvas(graph, saver, count):
        return graph.with_values({f"{canvas}.only": index})
    picker = f"{saver}:picture"
    while picker in graph.nodes:
        picker += "+"
    node = graph.nodes[saver]
    picking = Node("ImageFromBatch", {"image": node.inputs["images"], "batch_index": index, "length": 1})
    saving = replace(node, inputs={**node.inputs, "images": Link(picker)})
    return replace(graph, nodes={**graph.nodes, picker: picking, saver: saving})


def _canvas(graph: Graph, saver: str, count: int) -> str | None:
    needed = list(sources_first([saver], lambda key: [one for one in graph.nodes[key].sources if one in graph.nodes]))
    chain = {key := saver}
    while (node := graph.nodes[key]).type in ONE_BY_ONE and (link := node.links.get(ONE_BY_ONE[node.type])):
        if link.node in chain or link.node not in graph.nodes:
            return None
        chain.add(key := link.node)
    beside = [graph.nodes[other] for other in needed if other not in chain]
    is_entangled = any(PICTURE_INPUTS & other.inputs.keys() for other in beside) or any(
        graph.nodes[other].inputs.get("sampler_name") == "dpm_adaptive"  # one step size for the whole batch
        for other in needed
    )
    return (
        key if node.type in CANVASES and str(node.inputs.get("batch_size")) == str(count) and not is_entangled else None
    )
