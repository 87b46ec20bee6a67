"""Whatever is edited, replaced, cancelled or restarted, a run with the caches gives the bits of one without."""

import shutil
from contextlib import suppress
from itertools import count

import numpy as np
import pytest
import standins
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from PIL import Image as Pillow
from random_graphs import Draft

import latentloom
from latentloom import Cancelled, LatentloomError, NodeFailed
from latentloom.engine import values
from latentloom.engine.events import Saved
from latentloom.engine.node import registry_of
from latentloom.engine.validation import validate
from latentloom.plugin import Context, Image, Latent, Mask, node

ENDS = {"LATENT": Latent, "IMAGE": Image, "MASK": Mask}
EDITS = 6


def recorder(name, hint, seen):
    def record(value: hint, context: Context) -> Saved:
        seen[context.node] = values.encode(value)
        return Saved("images", ())

    return node(name, category="test")(record)


def outcome(session, graph, is_cancelled=lambda: False):
    """The bits that reach the output nodes, or else the error."""
    seen = {}
    registry = session.registry | registry_of(recorder(name, hint, seen) for name, hint in ENDS.items())
    folders = latentloom.wiring.make_folders(session.settings)
    try:
        session.execute(validate(graph, registry, folders), is_cancelled=is_cancelled)
    except Cancelled:
        raise
    except LatentloomError as error:
        cause = error.cause if isinstance(error, NodeFailed) else error
        assert isinstance(cause, LatentloomError | ValueError), f"not worded for users: {error}"
        return "refused"
    return seen


def rewrite_file(data, random, name):
    seed = random.randrange(1000)
    if name.endswith(".png"):
        pixels = np.random.default_rng(seed).integers(0, 256, (64, 64 + seed % 9, 4), np.uint8)
        Pillow.fromarray(pixels).save(data / name)
    elif "loras" in name:
        standins.write(standins.tiny("lora", f"version {seed}"), data / name)
    else:
        standins.write({"emb_params": standins.weight(f"version {seed}", (2, 64))}, data / name)


@pytest.mark.lengthy
@settings(max_examples=settings.default.max_examples // 8, phases=[Phase.generate])
@given(random=st.randoms(use_true_random=True))
def test_a_cached_run_of_real_nodes_equals_an_uncached_one(tmp_path_factory, toolbox, random):
    data = tmp_path_factory.mktemp("edits")
    shutil.copytree(toolbox, data / "models", ignore=shutil.ignore_patterns("xl*", "sd2*", "refiner*"))
    (data / "input").mkdir()
    files = ["input/a.png", "models/loras/lora.safetensors", "models/embeddings/ink.safetensors"]
    for name in [*files, "input/b.png"]:
        rewrite_file(data, random, name)
    options = {"data": data, "device": "cpu", "precision": "fp32"}
    budgets = {name: random.choice(["300KB", "1GB", "1GB"]) for name in ("memory_cache", "disk_cache", "model_memory")}
    cached, draft = latentloom.Session(**options, **budgets), Draft(random, ENDS)
    for _ in range(EDITS):
        match random.choice(["edit", "edit", "rewrite", "rewrite", "restart", "cancel"]):
            case "edit":
                draft.edit()
            case "rewrite":
                rewrite_file(data, random, random.choice(files))
            case "restart":
                cached = latentloom.Session(**options, **budgets)
                draft.edit()
            case "cancel":
                draft.edit()
                with suppress(Cancelled):
                    outcome(cached, draft.graph, map(random.randrange(12).__lt__, count()).__next__)
        uncached = latentloom.Session(**options | {"data": data / "fresh", "models": data / "models"}, disk_cache=0)
        shutil.copytree(data / "input", data / "fresh" / "input", dirs_exist_ok=True)
        assert outcome(cached, draft.graph) == outcome(uncached, draft.graph)
    shutil.rmtree(data)
