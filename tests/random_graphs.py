"""Random workflows of the real nodes on tiny models, and the edits that an artist makes to them."""

from dataclasses import replace

from latentloom.engine.graph import Graph, Link, Node, sources_first
from latentloom.engine.inputs import Choice, File, Flag, Int, Number, Socket
from latentloom.engine.node import REQUIRED
from latentloom.nodes import BUILT_IN

CATEGORIES_LEFT_OUT = {"datasets", "training", "evaluation", "saving", "values"}
# These need files, families or sizes that the tiny SD 1.x models do not give.
LEFT_OUT = (
    "SD3",
    "Flux",
    "Flow",
    "SDXL",
    "UpscaleModel",
    "WithModel",
    "TotalPixels",
    "Reference",
    "LoadLatent",
    "Paste",
)
FILES = {
    "checkpoints": ["tiny.safetensors", "other.safetensors"],
    "loras": ["lora.safetensors", "other.safetensors"],
    "controlnet": ["control.safetensors"],
    "input": ["a.png", "b.png"],
}
PROMPTS = ["", "a fox", "a (red:1.4) fox", "embedding:ink at dusk"]
# By a part of the input's name, to keep the work small.
SMALL_VALUES = {
    "width": [64, 72],
    "height": [64, 80],
    "step": [1, 2],
    "batch_size": [1, 2],
    "amount": [1, 2],
    "scale_by": [0.75, 1, 1.25],
    "sigma_max": [10, 14.6],
    "sigma_min": [0.03, 0.1],
    "low_threshold": [0.1, 0.4],
    "layer": [-1, -2],
    "sampler_name": ["euler", "euler_ancestral", "dpmpp_2m", "dpmpp_2m_sde", "uni_pc"],
    "config_name": ["v1-inference.yaml", "v2-inference-v.yaml"],
}
DEEPEST = 3
# Every draft grows from this, which reads a file of each kind.
SAMPLING = {"positive": Link("text"), "negative": Link("text"), "latent_image": Link("encode"), "steps": 1, "cfg": 1}
STEM = {
    "model": Node("CheckpointLoaderSimple", {"ckpt_name": "tiny.safetensors"}),
    "lora": Node("LoraLoader", {"model": Link("model"), "clip": Link("model", 1), "lora_name": "lora.safetensors"}),
    "text": Node("CLIPTextEncode", {"clip": Link("lora", 1), "text": PROMPTS[-1]}),
    "picture": Node("LoadImage", {"image": "a.png"}),
    "encode": Node("VAEEncode", {"pixels": Link("picture"), "vae": Link("model", 2)}),
    "sampler": Node("KSampler", {"model": Link("lora"), **SAMPLING}),
}


def _is_usable(kind):
    has_files = all(one.kind.folder in FILES for one in kind.inputs.values() if isinstance(one.kind, File))
    is_left_out = kind.category in CATEGORIES_LEFT_OUT or any(part in kind.name for part in LEFT_OUT)
    return has_files and not is_left_out and not kind.is_output


TYPES = [kind for kind in dict.fromkeys(BUILT_IN.values()) if _is_usable(kind)]
SIMPLEST = {
    "CUTOUT": "ImageCutout",
    "CONDITIONING": "CLIPTextEncode",
    "GUIDER": "CFGGuider",
    "CONTROL_NET": "ControlNetLoader",
}


def _sockets(kind):
    return {name: one.kind.socket for name, one in kind.inputs.items() if isinstance(one.kind, Socket)}


class Draft:
    """`ends` are kinds of value. For each there is an output node of the same name, which takes one."""

    def __init__(self, random, ends):
        self.random, self.nodes, self.past = random, dict(STEM), []
        self.nodes["stem"] = Node("LATENT", {"value": Link("sampler")})
        for socket in ends:
            self.nodes[socket] = Node(socket, {"value": self._source(socket, 0, ())})

    @property
    def graph(self):
        return Graph(dict(self.nodes))

    def edit(self):
        before = dict(self.nodes)
        self.random.choice([self._set_value, self._set_value, self._relink, self._insert, self._bypass, self._undo])()
        self.past.append(before)

    def _set_value(self):
        key, name = self._pick(lambda value: not isinstance(value, Link))
        self._set(key, name, self._value(name, BUILT_IN[self.nodes[key].type].inputs[name]))

    def _relink(self):
        key, name = self._pick(lambda value: isinstance(value, Link))
        below = {other for other in self.nodes if key in self._needed([other])}
        self._set(key, name, self._source(self._socket_of(self.nodes[key].inputs[name]), 1, below))

    def _insert(self):
        key, name = self._pick(lambda value: isinstance(value, Link))
        socket = self._socket_of(link := self.nodes[key].inputs[name])
        below = {other for other in self.nodes if key in self._needed([other])}
        if kinds := [kind for kind in self._makers(socket) if socket in _sockets(kind).values()]:
            added = self._add(kind := self.random.choice(kinds), socket, DEEPEST, below)
            self._set(added.node, next(name for name, one in _sockets(kind).items() if one == socket), link)
            self._set(key, name, added)

    def _bypass(self):
        key, _ = self._pick(lambda value: isinstance(value, Link))
        node = self.nodes[key]
        if (kind := BUILT_IN.get(node.type)) and {one.socket for one in kind.outputs} <= {*_sockets(kind).values()}:
            self.nodes[key] = replace(node, mode=None if node.mode else "bypassed")

    def _undo(self):
        self.nodes = dict(self.random.choice(self.past or [self.nodes]))

    def _needed(self, roots):
        return list(sources_first(roots, lambda key: self.nodes[key].sources))

    def _pick(self, is_wanted):
        needed = self._needed([key for key, node in self.nodes.items() if node.type not in BUILT_IN])
        return self.random.choice(
            [(key, name) for key in needed for name, value in self.nodes[key].inputs.items() if is_wanted(value)]
        )

    def _set(self, key, name, value):
        self.nodes[key] = replace(self.nodes[key], inputs={**self.nodes[key].inputs, name: value})

    def _socket_of(self, link):
        return BUILT_IN[self.nodes[link.node].type].outputs[link.output].socket

    def _makers(self, socket):
        return [kind for kind in TYPES if any(output.socket == socket for output in kind.outputs)]

    def _source(self, socket, depth, barred):
        made = [
            Link(key, index)
            for key, node in self.nodes.items()
            if node.type in BUILT_IN and key not in barred
            for index, output in enumerate(BUILT_IN[node.type].outputs)
            if output.socket == socket
        ]
        if made and (depth >= DEEPEST or self.random.random() < 0.4):
            return self.random.choice(made)
        kinds = self._makers(socket)
        if depth >= DEEPEST:
            kinds = [kind for kind in kinds if not _sockets(kind)] or [BUILT_IN[SIMPLEST[socket]]]
        return self._add(self.random.choice(kinds), socket, depth + 1, barred)

    def _add(self, kind, socket, depth, barred):
        sockets = _sockets(kind)
        inputs = {
            name: self._source(sockets[name], depth, barred) if name in sockets else self._value(name, declared)
            for name, declared in kind.inputs.items()
            if declared.default is not None or (name in sockets and self.random.random() < 0.5)
        }
        self.nodes[key := f"n{self.random.getrandbits(32):x}"] = Node(kind.name, inputs)
        return Link(key, self.random.choice([n for n, output in enumerate(kind.outputs) if output.socket == socket]))

    def _value(self, name, declared):
        kind = declared.kind
        options = next((values for part, values in SMALL_VALUES.items() if part in name), None)
        if isinstance(kind, Number):
            usual = [0, 8, 16] if isinstance(kind, Int) else [0.5, 0.8]
            options = [value for value in options or [*usual, declared.default] if kind.min <= value <= kind.max]
        elif isinstance(kind, Choice):
            options = options or kind.options
        else:
            options = FILES[kind.folder] if isinstance(kind, File) else [True, False] if kind == Flag() else PROMPTS
        return self.random.choice([one for one in options if one is not REQUIRED] or [declared.default])
