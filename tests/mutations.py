"""Small random damage to documents, text, bytes and weights, which mostly keeps their structure."""

import copy
import json
import math

ODD_VALUES = [
    *(None, True, False, 0, -1, 1, 2, 4, 7, 0.5, -10, -20, 1e300, 2**64, 10**400, float("nan"), float("inf")),
    *("", " ", "0", "-1", "1e9", "a.b", ".", "..", "a:b", "%", "%1.seed%", "{a|b}", "embedding:", "é猫🦊", "\0", "\n"),
    *("a" * 300, "muted", "bypassed", "Reroute", "PrimitiveNode", "Note", "Workflow", "SaveImage", "LoadImage", "*"),
    *([], [[]], [None], [0], [1, 2], ["1", 0], ["1", -1], ["a", "b"], {}, {"value": {}}, {"from": "1"}, {"0": 1}),
]


def places_in(document):
    """Every (container, key) in it."""
    containers, places = [document], []
    for container in containers:
        for key in container if isinstance(container, dict) else range(len(container)):
            places.append((container, key))
            if isinstance(container[key], dict | list):
                containers.append(container[key])
    return places


def mutated_json(document, dice):
    document = copy.deepcopy(document)
    for _ in range(dice.choice([1, 1, 2, 4])):
        if not (places := places_in(document)):
            break
        (container, key), (other, other_key) = dice.choice(places), dice.choice(places)
        namesake = dice.choice([one[name] for one, name in places if name == key])
        value = copy.deepcopy(
            dice.choice([namesake, namesake, other[other_key], other_key, *dice.sample(ODD_VALUES, 3)])
        )
        match dice.choice(["set", "set", "set", "delete", "add", "rename"]), container:
            case "set", _:
                container[key] = value
            case "delete", _:
                del container[key]
            case _, list():
                container.insert(key, copy.deepcopy(dice.choice(container)))
            case "add", _:
                container[str(other_key)] = copy.deepcopy(other[other_key])
            case _:
                container[str(value)] = container.pop(key)
    return document


def mutated_bytes(data, dice, within=None):
    """`within` is the length of the header, where damage is most telling."""
    data = bytearray(data)
    for _ in range(dice.choice([1, 1, 2, 5])):
        at = dice.randrange(min(within or len(data), len(data)) + 1)
        odd = dice.choice(
            [b"\0", b"\1", b"\xff", b"\0" * 4, b"\xff" * 4, b"\x7f\xff", dice.randbytes(1), dice.randbytes(2)]
        )
        match dice.choice(["write"] * 5 + ["insert", "delete", "cut"]):
            case "write":
                data[at : at + len(odd)] = odd
            case "insert":
                data[at:at] = odd
            case "delete":
                del data[at : at + len(odd)]
            case _:
                del data[dice.choice([at, dice.randrange(len(data) + 1)]) :]
    return bytes(data)


def mutated_shapes(shapes, dice):
    """Half of the time it is a first layer, since those are what an architecture is worked out from."""
    shapes = dict(shapes)
    telling = [key for key in shapes if not any(part.isdigit() and int(part) > 1 for part in key.split("."))]
    key = dice.choice(dice.choice([telling, list(shapes)]))
    shape, parts = shapes[key], key.split(".")
    prefix = ".".join(parts[: dice.randint(1, len(parts))])
    side = dice.choice([0, 1, 3, 33, 100])
    reshapings = [lambda s: (), lambda s: s[:1], lambda s: (*s, 1), lambda s: (side, *s[1:]), lambda s: (*s[:-1], side)]
    match dice.choice(["reshape", "reshape all", "reshape all", "drop", "keep", "renumber"]):
        case "reshape":
            return shapes | {key: dice.choice(reshapings)(shape)}
        case "reshape all":
            reshape = dice.choice(reshapings)
            return {name: reshape(one) if name.startswith(prefix) else one for name, one in shapes.items()}
        case "drop":
            return {name: one for name, one in shapes.items() if not name.startswith(prefix)}
        case "keep":
            return {name: one for name, one in shapes.items() if name.startswith(prefix)}
    return shapes | {key.replace(".0.", dice.choice([".99.", ".x.", ".."]), 1): shape}


def write_hollow(shapes, path):
    """A safetensors file of zeros, which takes no time to write."""
    header, end = {}, 0
    for key, shape in shapes.items():
        header[key] = {"dtype": "F16", "shape": shape, "data_offsets": [end, end := end + 2 * math.prod(shape)]}
    text = json.dumps(header).encode()
    with path.open("wb") as file:
        file.write(len(text).to_bytes(8, "little") + text)
        file.truncate(8 + len(text) + end)
    return path
