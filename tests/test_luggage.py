"""Files on their way between machines, and the folders at each end, without Ray."""

import asyncio
import contextlib
import os
from functools import partial
from unittest import mock

import pytest
from helpers import SMALL, TXT2IMG
from hypothesis import given
from hypothesis import strategies as st

from latentloom.engine import outputs
from latentloom.engine.errors import BadValue
from latentloom.engine.events import Saved
from latentloom.engine.folders import Folders, files_below
from latentloom.engine.graph import Graph, Node
from latentloom.engine.jobs import luggage
from latentloom.engine.jobs.cluster_folders import GuestFolders, HostFolders
from latentloom.engine.jobs.needs import Needs, needs_of, stock_of
from latentloom.engine.moved import relocated
from latentloom.nodes import BUILT_IN

FILES = st.dictionaries(st.sampled_from(["cat.png", "set/a", "set/é b", "set/more/c"]), st.binary(max_size=9))


@pytest.fixture(scope="module", autouse=True)
def small_pieces():
    with mock.patch.object(luggage, "PIECE_BYTES", 4):
        yield


def folders_in(folder):
    return Folders(folder / "models", folder, folder / "output")


def contents(folder):
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files_below(folder)}


@given(states=st.lists(FILES, min_size=1, max_size=3))
def test_copies_follow_the_inputs_and_nothing_travels_twice(tmp_path_factory, states):
    top, inputs = tmp_path_factory.mktemp("luggage"), frozenset({"input/cat.png", "input/set"})
    porter = luggage.Porter(folders_in(top / "guest"), top / "copies")
    for number, files in enumerate(states):
        host = folders_in(top / str(number))
        for name, data in files.items():
            (path := host.root("input") / name).parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(data)
            os.utime(path, (number, number))
        manifest = luggage.manifest_of(inputs, locate := partial(luggage.source_of, host))
        for name in porter.lacking(inputs, manifest):
            for piece in luggage.pieces_of(locate(name)):
                porter.put(name, piece)
        assert (contents(top / "copies" / "input"), porter.lacking(inputs, manifest)) == (files, [])


@pytest.mark.parametrize("pieces_before_loss", [0, 4, None])
def test_outputs_arrive_whole_under_the_next_numbers_or_not_at_all(tmp_path, pieces_before_loss):
    host, guest, taken = folders_in(tmp_path / "host"), folders_in(tmp_path / "guest"), []
    outputs.save(host, "output", "a/b_1", ".png", b"old")
    files = tuple(outputs.save(guest, "output", "a/b_1", ".png", data) for data in (b"12345678", b"123456"))
    porter = luggage.Porter(guest, tmp_path)

    async def take(file):
        if len(taken) == pieces_before_loss:
            raise ConnectionError
        taken.append(file)
        return porter.take(file)

    with pytest.raises(ConnectionError) if pieces_before_loss is not None else contextlib.nullcontext():
        saved = asyncio.run(luggage.collect(host, Saved("images", files), take))
    if pieces_before_loss is None:
        assert [outputs.path_of(host, file).read_bytes() for file in saved.files] == [b"12345678", b"123456"]
        assert ([file.filename for file in saved.files], contents(guest.output)) == (
            ["b_1_00002_.png", "b_1_00003_.png"],
            {},
        )
    else:
        assert [path.read_bytes() for path in (host.output / "a").iterdir()] == [b"old"]


def test_a_job_needs_what_cannot_be_downloaded(session):
    needs = needs_of(program := session.validate(TXT2IMG, SMALL | {"prompt": "embedding:ink"}))
    models = {name for name in needs.required if not name.startswith("nodes/")}
    assert models == {"checkpoints/tiny.safetensors", "embeddings/styles/ink.safetensors"}
    assert (needs.models, Needs.parse(needs.text())) == ({"checkpoints/tiny.safetensors"}, needs)
    assert needs.required <= stock_of(session.registry, program.folders)
    reseeded = needs_of(session.validate(TXT2IMG, SMALL | {"prompt": "embedding:ink", "seed": 99}))
    assert (len(needs.results), len(needs.results & reseeded.results)) == (4, 2)
    from_catalogue = needs_of(session.validate(TXT2IMG))
    assert from_catalogue.models and all(name.startswith("nodes/") for name in from_catalogue.required)


def test_each_end_finds_what_the_other_has(tmp_path):
    host = HostFolders.around(folders_in(tmp_path), stock=lambda: frozenset({"loras/a/b.safetensors"}))
    assert host.find("loras", "a\\b.safetensors") == tmp_path / "models/loras/a/b.safetensors"
    for name, notices in (("a/b.safetensors", 0), ("b.safetensors", 1)):
        graph = relocated(Graph({"lora": Node("LoraLoader", {"lora_name": name})}), BUILT_IN, host)
        assert (graph.nodes["lora"].inputs["lora_name"], len(graph.notices)) == ("a/b.safetensors", notices)
    with pytest.raises(BadValue, match=r"did you mean 'a/b\.safetensors'"):
        host.find("loras", "a/c.safetensors")
    guest = GuestFolders.around(folders_in(tmp_path), copies=tmp_path / "copies")
    (copy := tmp_path / "copies/output/cat.png").parent.mkdir(parents=True)
    copy.touch()
    assert (guest.find("input", "cat.png [output]"), guest.root("output")) == (copy, tmp_path / "output")
