import asyncio
import io
import json
import socket

import aiohttp
import pytest
from helpers import SMALL, TXT2IMG, api, plain
from PIL import Image
from servers import Server, via

from latentloom.engine import formats, picture_bytes
from latentloom.engine.formats import native
from latentloom.nodes import BUILT_IN


def png(colour, mode="RGB", size=(8, 4)):
    return picture_bytes.encode(Image.new(mode, size, colour), "PNG")


def heard(server, workflow, client="me", query="&previews=true"):
    """What the client "me" hears, up to the end of a job of its own."""

    async def listen():
        async with (
            aiohttp.ClientSession() as http,
            http.ws_connect(f"{server.url}/ws?clientId=me{query}") as connection,
        ):
            server.submit(workflow, client_id=client)
            if client != "me":
                server.submit(plain(), client_id="me")
            messages = []
            while not messages or messages[-1][0] != "executing" or messages[-1][1]["node"]:
                data = (await connection.receive(timeout=100)).data
                messages.append(("binary", data) if isinstance(data, bytes) else tuple(json.loads(data).values()))
            return messages

    return asyncio.run(listen())


@pytest.mark.parametrize("prefix", ["", "/api"])
def test_a_job_from_prompt_to_picture(server, prefix):
    extra = {"extra_pnginfo": {"workflow": {"nodes": []}}, "api_key_comfy_org": "secret"}
    accepted = server.post(f"{prefix}/prompt", {"prompt": plain(7), "client_id": "me", "extra_data": extra}).json
    job = server.finished(accepted["prompt_id"])["id"]
    entry = server.get(f"{prefix}/history/{job}").json[job]
    stored = {"extra_pnginfo": {"workflow": {"nodes": []}}, "client_id": "me"}
    assert entry["prompt"] == [accepted["number"], job, plain(7), stored, ["save"]]
    assert (entry["status"]["status_str"], entry["status"]["completed"]) == ("success", True)
    assert [name for name, _ in entry["status"]["messages"]] == [
        "execution_start",
        "execution_cached",
        "execution_success",
    ]
    image = server.get(f"{prefix}/view", **entry["outputs"]["save"]["images"][0]).image
    assert (image.getpixel((0, 0)), image.info["workflow"]) == ((0, 0, 7), '{"nodes": []}')


def test_sampling_is_followed_with_progress_and_previews(server):
    messages = heard(server, native.write(formats.read_file(TXT2IMG, BUILT_IN).with_values(SMALL)))
    kinds = [kind for kind, _ in messages if kind != "status"]
    assert messages[0] == ("status", {"status": {"exec_info": {"queue_remaining": 0}}, "sid": "me"})
    assert kinds[:3] == ["execution_start", "execution_cached", "executing"]
    assert kinds[-3:] == ["executed", "execution_success", "executing"]
    assert [(d["node"], d["value"], d["max"]) for kind, d in messages if kind == "progress"] == [
        ("sampler", 1, 2),
        ("sampler", 2, 2),
    ]
    preview = dict(messages)["binary"]
    assert preview[:8] == bytes([0, 0, 0, 1, 0, 0, 0, 1])
    assert Image.open(io.BytesIO(preview[8:])).format == "JPEG"
    assert server.get("/system_stats").json["devices"][0]["vram_total"] > 0


def test_previews_come_only_when_asked_for(server, tmp_path):
    workflow = via("Linger", steps=2, preview_bytes=9)
    assert "binary" not in dict(heard(server, workflow, query=""))
    with Server(tmp_path, "--previews") as eager:
        assert "binary" in dict(heard(eager, workflow, query=""))


def test_a_client_hears_only_of_its_own_jobs(server):
    assert len({data["prompt_id"] for kind, data in heard(server, plain(1), "other") if kind != "status"}) == 1


def test_a_failure_names_its_node(server):
    error = dict(heard(server, via("Misbehave", how="raise")))["execution_error"]
    assert (error["node_id"], error["node_type"], error["exception_type"]) == ("middle", "Misbehave", "KeyError")
    assert server.get("/history").json[error["prompt_id"]]["status"]["status_str"] == "error"


def test_a_client_that_stops_reading_delays_nobody(server):
    host = server.url.removeprefix("http://")
    with socket.create_connection(("127.0.0.1", int(host.split(":")[1]))) as deaf:
        upgrade = (
            "Upgrade: websocket\r\nConnection: Upgrade\r\nSec-WebSocket-Version: 13\r\nSec-WebSocket-Key: " + "A" * 22
        )
        deaf.sendall(f"GET /ws?clientId=deaf&previews=1 HTTP/1.1\r\nHost: {host}\r\n{upgrade}==\r\n\r\n".encode())
        assert deaf.recv(12) == b"HTTP/1.1 101"
        before = server.process.memory_info().rss
        job = server.submit(via("Linger", steps=300, preview_bytes=1 << 20), client_id="deaf")
        assert server.finished(job)["status"] == "done"
        assert server.process.memory_info().rss - before < 100 << 20


def test_refusals_have_comfyuis_shape(server):
    reply = server.post("/prompt", {"prompt": plain(-1)})
    assert (reply.status, reply.json["error"]["type"]) == (400, "prompt_outputs_failed_validation")
    (error,) = reply.json["node_errors"]["blank"]["errors"]
    assert (error["type"], error["extra_info"]) == ("value_smaller_than_min", {"input_name": "color"})
    for body in (b"", b"{", b"[]", {"prompt": 3}, {"prompt": {}}, {"prompt": plain(), "number": "first"}):
        reply = server.post("/prompt", body)
        assert (reply.status, reply.json["node_errors"]) == (400, {})


def test_the_queue_is_listed_reordered_and_interrupted(server):
    running, second, third = server.lingering(), server.submit(plain(1)), server.submit(plain(2), prompt_id="mine")
    first = server.submit(plain(3), front=True)
    queue = server.get("/queue").json
    assert [[item[1] for item in queue[part]] for part in ("queue_running", "queue_pending")] == [
        [running],
        [first, second, "mine"],
    ]
    assert server.get("/prompt").json == {"exec_info": {"queue_remaining": 4}}
    assert server.get(f"/history/{second}").json == {}
    server.post("/interrupt", {"prompt_id": second})
    server.post("/queue", {"delete": [second, running]})
    assert server.job(running)["status"] == "running"
    server.post("/interrupt")
    assert [server.finished(job)["status"] for job in (running, first, second, third)] == [
        "cancelled",
        "done",
        "cancelled",
        "done",
    ]
    assert server.get(f"/history/{running}").json[running]["status"]["messages"][-1][0] == "execution_interrupted"


def test_history_is_cut_and_cleared(server):
    jobs = [server.finished(server.submit(plain(color)))["id"] for color in range(4)]
    assert list(server.get("/history", max_items=2).json) == jobs[2:]
    assert list(server.get("/history", max_items=2, offset=1).json) == jobs[1:3]
    server.post("/history", {"delete": jobs[:3]})
    assert list(server.get("/history").json) == jobs[3:]


def test_history_is_standard_json_whatever_was_submitted(server):
    workflow = plain()
    workflow["blank"]["is_changed"] = [float("nan")]
    server.finished(server.submit(workflow))
    assert json.loads(server.get("/history").data, parse_constant=pytest.fail)


def test_only_the_outputs_asked_for_run(server):
    job = server.submit(
        plain() | api(look=("PreviewImage", {"images": ["blank", 0]})), partial_execution_targets=["look"]
    )
    assert [output["node_id"] for output in server.finished(job)["outputs"]] == ["look"]


def test_free_empties_the_memory_cache(server):
    def status():
        return server.finished(server.submit(plain(99)))["nodes"]["blank"]["status"]

    assert [status(), status()] == ["ran", "cached"]
    server.post("/free", {"free_memory": True})
    assert status() == "ran"


def test_nodes_and_models_are_described(server):
    sampler = server.get("/object_info/KSampler").json["KSampler"]
    order = "model seed steps cfg sampler_name scheduler positive negative latent_image denoise"
    assert sampler["input_order"] == {"required": order.split()}
    assert sampler["input"]["required"]["seed"] == [
        "INT",
        {"default": 0, "min": 0, "max": 2**64 - 1, "control_after_generate": True},
    ]
    loader = server.get("/object_info").json["CheckpointLoaderSimple"]
    assert (loader["input"]["required"]["ckpt_name"][0][0], loader["output"]) == (
        "tiny.safetensors",
        ["MODEL", "CLIP", "VAE"],
    )
    assert "checkpoints" in server.get("/models").json
    assert server.get("/models/checkpoints").json == ["tiny.safetensors"]
    assert server.get("/embeddings").json == ["styles/ink"]


def test_uploads_overwrite_only_when_asked(server):
    name = "a+b & été 猫.png"
    names = [server.upload(name, png(colour), subfolder="mine").json["name"] for colour in ("red", "red", "blue")]
    assert names == [name, name, "a+b & été 猫 (1).png"]
    assert server.get("/view", filename=name, subfolder="mine", type="input").data == png("red")
    server.upload(name, png("lime"), subfolder="mine", overwrite="true")
    assert server.get("/view", filename=f"mine/{name} [input]").data == png("lime")


def test_a_mask_upload_gives_the_original_its_transparency(server):
    server.upload("original.png", png("red"))
    reference = json.dumps({"filename": "original.png", "type": "input"})
    masked = server.upload("masked.png", png((0, 0, 0, 9), "RGBA"), "/upload/mask", original_ref=reference).json["name"]
    assert server.get("/view", filename=masked, type="input").image.getpixel((0, 0)) == (255, 0, 0, 9)
    assert server.get("/view", filename=masked, type="input", channel="a").image.getpixel((0, 0)) == (0, 0, 0, 9)
    assert server.get("/view", filename=masked, type="input", channel="rgb").image.getpixel((0, 0)) == (255, 0, 0)
    assert server.upload("masked.png", png("red", size=(2, 2)), "/upload/mask", original_ref=reference).status == 400


def test_previews_of_rotated_photos_are_upright(server):
    exif = Image.Exif()
    exif[0x0112] = 6
    server.upload("phone.jpg", picture_bytes.encode(Image.new("RGB", (32, 16)), "JPEG", exif=exif))
    preview = server.get("/view", filename="phone.jpg", type="input", preview="webp;50").image
    assert (preview.format, preview.size) == ("WEBP", (16, 32))
