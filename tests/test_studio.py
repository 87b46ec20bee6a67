"""The routes behind the editor. The editor itself is tested in a browser, from web/editor/tests."""

import asyncio
import io
import json
import re
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlencode

import aiohttp
import pytest
import standins
from PIL import Image
from servers import Server, until

from latentloom.nodes import BUILT_IN


def workflow(color=0, **more):
    blank = {"type": "EmptyImage", "inputs": {"width": 8, "height": 8, "color": color}}
    save = {"type": "SaveImage", "inputs": {"images": {"from": "blank"}}}
    return {"latentloom": 1, "nodes": {"blank": blank, "save": save, **more}}


def reasons(server, document):
    verdicts = server.post("/studio/plan", {"workflow": document}).json
    return verdicts and {verdict["node"]: verdict["reason"] for verdict in verdicts}


def save(server, name, document, replaces=None):
    body = {"workflow": document, "replaces": replaces}
    return server.request("PUT", f"/studio/workflow?{urlencode({'name': name})}", body)


def test_only_the_page_and_its_files_need_no_token(tmp_path):
    with Server(tmp_path, "--token", "sesame") as server:
        page = server.get("/")
        assert "script-src 'self';" in page.headers["Content-Security-Policy"]
        parts = re.findall(r'(?:src|href)="([^"]+)"', page.data.decode())
        kinds = {server.get(part).headers.get_content_type() for part in parts}
        assert kinds == {"text/javascript", "text/css", "image/svg+xml"}
        assert b"## react -" in server.get("/editor/licences.md").data
        for path in ("/studio/nodes", "/studio/workflows", "/studio/feed", "/editor/..%2Fpage.py"):
            assert server.get(path).status == 401
        assert server.get("/editor/..%2Fpage.py", token="sesame").status == 404
        assert server.get("/studio/opening", token="sesame").json["suggestions"][0]["template"] == "txt2img"


def test_every_input_can_be_linked_or_set(server):
    schemas = {schema["name"]: schema for schema in server.get("/studio/nodes").json}
    assert {node_type.name for node_type in BUILT_IN.values()} <= schemas.keys()
    assert all(one["socket"] or one["widget"] for schema in schemas.values() for one in schema["inputs"])
    seed = next(one for one in schemas["KSampler"]["inputs"] if one["name"] == "seed")
    assert seed["widget"] == {"kind": "seed", "min": 0, "max": 2**64 - 1}


def test_a_picker_lists_what_is_here_before_downloads(server):
    first, *others = server.get("/studio/files", type="CheckpointLoaderSimple", input="ckpt_name").json
    assert first == {"name": "tiny.safetensors", "offer": None}
    assert {"CreativeML OpenRAIL-M"} <= {other["offer"]["licence"] for other in others if other["offer"]}
    assert server.get("/studio/files", type="KSampler", input="seed").status == 400
    assert server.post("/studio/downloads", {"folder": "checkpoints", "name": "owner/model"}).status == 404


def test_the_templates_take_the_first_checkpoint_that_can_run(own_server):
    def opening():
        nodes = own_server.get("/studio/opening").json["workflow"]["nodes"]
        return nodes["checkpoint"]["inputs"]["ckpt_name"], nodes["canvas"]["inputs"]["width"]

    folder = own_server.data / "models" / "checkpoints"
    standins.write(standins.tiny("lora"), folder / "a-misplaced-lora.safetensors")
    assert opening() == ("latentloom-demo.safetensors", 128)
    standins.write(standins.tiny_checkpoint(layout="sdxl"), folder / "large.safetensors")
    assert opening() == ("large.safetensors", 1024)
    using = [one["name"] for one in own_server.get("/studio/templates").json if "large.safetensors" in str(one)]
    assert using == ["sdxl"]
    for number in range(60):  # more than are examined, unless a name gives a hint
        (folder / f"b{number}.safetensors").touch()
    (folder / "large.safetensors").rename(folder / "large-XL.safetensors")
    assert opening() == ("large-XL.safetensors", 1024)


def test_a_plan_is_answered_while_a_job_runs(server):
    assert server.post("/v1/run", {"workflow": workflow(701)}).status == 200
    assert reasons(server, workflow(702)) == {"blank": "color changed", "save": "it writes files"}
    job = server.lingering()
    assert reasons(server, workflow(701))["blank"] == "cached"
    assert reasons(server, workflow(-1)) is None
    assert server.job(job)["status"] == "running"


def test_planning_outlives_a_worker(own_server):
    assert reasons(own_server, workflow())
    (worker,) = own_server.workers()
    worker.suspend()
    with ThreadPoolExecutor() as pool:
        unanswered = pool.submit(reasons, own_server, workflow())
        assert own_server.post("/studio/check", {"workflow": workflow(-1)}).json["problems"][0]["input"] == "color"
        worker.kill()
        unanswered.result(timeout=30)
    assert until(lambda: reasons(own_server, workflow()))["blank"] == "it has not run before"


def test_a_check_offers_only_the_downloads_that_a_run_needs(server):
    document = server.get("/studio/opening").json["workflow"]
    document["nodes"]["vae"] = {"type": "VAELoader", "inputs": {"vae_name": "sd-vae-ft-mse.safetensors"}}
    assert server.post("/studio/check", {"workflow": document}).json == {"problems": [], "notices": [], "downloads": []}
    document["nodes"]["decode"]["inputs"]["vae"] = {"from": "vae"}
    assert [offer["megabytes"] for offer in server.post("/studio/check", {"workflow": document}).json["downloads"]] == [
        335
    ]


def test_tokens_are_counted_as_a_run_would_and_without_torch(server):
    prompt = {"type": "CLIPTextEncode", "choices": True, "inputs": {"text": "a (red:1.2) {fox|cat} // or a dog"}}
    counts = server.post("/studio/tokens", {"workflow": workflow(prompt=prompt)}).json
    assert counts == [{"node": "prompt", "input": "text", "tokens": 3}]
    assert not any("libtorch" in mapped.path for mapped in getattr(server.process, "memory_maps", list)())


def test_of_two_saves_over_one_revision_only_one_wins(server):
    revision = save(server, "contested", workflow()).json["revision"]
    assert save(server, "contested", workflow(1)).status == 409
    with ThreadPoolExecutor() as pool:
        replies = list(pool.map(lambda color: save(server, "contested", workflow(color), revision), range(1, 9)))
    assert sorted(reply.status for reply in replies) == [200] + [409] * 7
    color, winner = next((color, reply) for color, reply in enumerate(replies, 1) if reply.status == 200)
    opened = server.get("/studio/workflow", name="contested")
    assert (opened.json, opened.headers["ETag"]) == (workflow(color), f'"{winner.json["revision"]}"')
    assert server.request("DELETE", f"/studio/workflow?name=contested&revision={revision}").status == 409


@pytest.mark.parametrize("name", ["", "../up", "a\\b", ".hidden", "C:x", "line\n", "é" * 101])
def test_a_name_that_cannot_be_a_file_is_refused(server, name):
    assert "a name" in save(server, name, workflow()).json["error"]["message"]


def test_a_file_that_opens_flattened_is_kept_when_it_is_saved_over(server):
    nested = json.dumps({"latentloom": 1, "nodes": {"a": {"type": "Workflow", "workflow": workflow()}}})
    (folder := server.data / "workflows").mkdir(exist_ok=True)
    (folder / "nested.json").write_text(nested)
    for color in (1, 2):
        revision = server.get("/studio/workflow", name="nested").headers["ETag"].strip('"')
        assert save(server, "nested", workflow(color), revision).status == 200
    assert [path.read_text() for path in folder.glob("nested (original *")] == [nested]


def test_what_could_not_be_opened_again_is_not_saved(server):
    assert save(server, "broken", {"latentloom": 1, "nodes": {"a": 1}}).status == 400
    assert server.get("/studio/workflow", name="broken").status == 404


def test_a_thumbnail_is_small_and_follows_its_file(server):
    def upload(size):
        Image.new("RGB", size).save(data := io.BytesIO(), "PNG")
        server.upload("wide.png", data.getvalue(), overwrite="true")

    upload((2048, 1024))
    first = server.get("/studio/thumbnail", filename="wide.png", type="input")
    known = {"If-None-Match": first.headers["ETag"]}
    assert first.image.size == (512, 256)
    assert server.get("/studio/thumbnail", known, filename="wide.png", type="input").status == 304
    upload((16, 8))
    assert server.get("/studio/thumbnail", known, filename="wide.png", type="input").image.size == (16, 8)
    assert server.get("/studio/thumbnail", filename="gone.png").status == 204


def test_the_feed_starts_with_the_present_and_misses_no_ending(server):
    server.post("/v1/queue/pause")
    ids = [server.post("/v1/jobs", {"workflow": workflow(color)}).json["id"] for color in range(20)]

    async def follow():
        async with aiohttp.ClientSession() as client, client.ws_connect(f"{server.url}/studio/feed") as socket:
            first, ended = await socket.receive_json(), []
            server.post("/v1/queue/resume")
            while len(ended) < len(ids):
                ended += [job["id"] for job in json.loads(await socket.receive_str(timeout=30))["ended"]]
            return first["paused"], first["queued"], ended

    assert asyncio.run(follow()) == (True, ids, ids)
