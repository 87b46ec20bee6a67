"""Many clients at once, who use both APIs, change their minds and hang up; and a check that nothing was lost."""

import asyncio
import io
import json
import random
import struct
from collections import Counter
from contextlib import suppress
from socket import SO_LINGER, SOL_SOCKET

import aiohttp
from helpers import IMG2IMG, SMALL, TXT2IMG, api, plain
from PIL import Image
from servers import via
from yarl import URL

CHECKPOINTS = ("tiny.safetensors", "other.safetensors")
ENDINGS = {"execution_success": "done", "execution_error": "failed", "execution_interrupted": "cancelled"}
HANDSHAKE = "Connection: Upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Version: 13\r\nSec-WebSocket-Key: " + "A" * 22
PATIENCE = aiohttp.ClientTimeout(total=600)


def filled(template, number, **inputs):
    workflow = json.loads(template.read_text())
    for name, value in ({"seed": number, "steps": 1, "prompt": f"fox {number % 40}"} | inputs).items():
        node, _, key = workflow["inputs"][name].partition(".")
        workflow["nodes"][node]["inputs"][key] = value
    workflow["nodes"]["save"]["inputs"]["filename_prefix"] = "test"
    return workflow


class Crowd:
    """Each job has a number, which is its seed or its colour, so that every picture says whose it is."""

    def __init__(self, server, clients, seed=0):
        self.server, self.dice = server, random.Random(seed)
        self.clients = [f"client {n}" for n in range(clients)]
        self.numbers = {}  # by job
        self.statuses = {}  # likewise
        self.files = set()
        self.deeds = Counter()
        self._cancelled, self._doomed = set(), set()

    def run(self, jobs):
        """So many more, until all have ended and been checked."""
        asyncio.run(self._run(iter(range(len(self.numbers), len(self.numbers) + jobs))))
        listed = [(job["id"], job["status"]) for page in self.server.pages(limit=500) for job in page]
        assert sorted(listed) == sorted(self.statuses.items()), "the history is not what was accepted"
        assert {path.name for path in (self.server.data / "output").iterdir()} == {
            name for name in self.files if not name.startswith("preview")
        }, "a file belongs to no job"
        assert all(path.name.startswith("whole") for path in self.server.data.glob("input/*")), "half an upload stayed"
        assert "latentloom_worker_restarts_total 0\n" in self.server.get("/metrics").data.decode()
        assert "Traceback" not in self.server.log, self.server.log[-5000:]

    async def _run(self, numbers):
        connector, known = aiohttp.TCPConnector(limit=0), set(self.numbers)
        async with aiohttp.ClientSession(
            self.server.url, connector=connector, timeout=PATIENCE, raise_for_status=True
        ) as self.http:
            sockets = [await self.http.ws_connect("/ws", params={"clientId": c, "previews": 1}) for c in self.clients]
            listening = [asyncio.create_task(self._endings_on(socket)) for socket in sockets]
            await asyncio.gather(*(self._work(client, numbers) for client in self.clients))
            for socket in sockets:
                await socket.send_json({"type": "feature_flags"})  # its answer follows all that was sent before
            heard = await asyncio.gather(*listening)
        assert all(len(endings) == len(dict(endings)) for endings in heard), "a job ended twice"
        assert set().union(*heard) == {item for item in self.statuses.items() if item[0] not in known}

    async def _endings_on(self, socket):
        endings = []
        async with socket:
            async for message in socket:
                if message.type == aiohttp.WSMsgType.BINARY:
                    self.deeds["live preview"] += 1
                elif (news := message.json())["type"] in ENDINGS:
                    endings.append((news["data"]["prompt_id"], ENDINGS[news["type"]]))
                elif news["type"] == "feature_flags":
                    return endings
        raise AssertionError("the server dropped a client that was reading")

    async def _work(self, client, numbers):
        for number in numbers:
            make = self._choose(
                {self._plain: 8, self._preview: 4, self._slow: 3, self._paint: 2, self._repaint: 1, self._fail: 1}
            )
            submit = self._choose({self._to_prompt: 4, self._to_jobs: 3, self._to_run: 2, self._abandon_run: 1})
            job = await submit(client, number, await make(number))
            assert self.numbers.setdefault(job, number) == number
            meddle = {self._look: 4, self._drop_socket: 1, self._drop_stream: 1, self._drop_upload: 1, self._move: 1}
            await self._choose(meddle | {self._cancel: 1, self._cancel_running: 1})(job)
            await self._check(job, number)

    def _choose(self, weights):
        (chosen,) = self.dice.choices([*weights], [*weights.values()])
        self.deeds[chosen.__name__.strip("_").replace("_", " ")] += 1
        return chosen

    async def _ask(self, method, path, **options):
        async with self.http.request(method, path, **options) as reply:
            data = await reply.read()
            return json.loads(data) if reply.content_type == "application/json" else data

    async def _check(self, job_id, number):
        events = (await self._ask("GET", f"/v1/jobs/{job_id}/events")).decode()
        job = json.loads(events.rpartition("event: status\ndata: ")[2])
        expected = "failed" if number in self._doomed else "done"
        assert job["status"] == expected or (job["status"] == "cancelled" and job_id in self._cancelled), job
        assert len(job["outputs"]) == 1 or job["status"] != "done", job
        self.statuses[job_id] = job["status"]
        for output in job["outputs"]:
            assert output["name"] not in self.files, f"two jobs have {output['name']}"
            self.files.add(output["name"])
            picture = Image.open(io.BytesIO(await self._ask("GET", output["url"])))
            if sampler := json.loads(picture.text["prompt"]).get("sampler"):
                assert sampler["inputs"]["seed"] == number
            else:
                assert picture.getpixel((0, 0)) == tuple(number.to_bytes(3))

    # What a job does

    async def _plain(self, number):
        return plain(number)

    async def _preview(self, number):
        return api(blank=("EmptyImage", {"color": number}), look=("PreviewImage", {"images": ["blank", 0]}))

    async def _slow(self, number):
        return via("Linger", number, steps=20, preview_bytes=20_000)

    async def _fail(self, number):
        self._doomed.add(number)
        return via("Misbehave", number, how="fill")

    async def _paint(self, number):
        return filled(TXT2IMG, number, **SMALL | {"checkpoint": self.dice.choice(CHECKPOINTS)})

    async def _repaint(self, number):
        Image.new("RGB", (64, 64), number).save(file := io.BytesIO(), "png")
        (form := aiohttp.FormData()).add_field("image", file.getvalue(), filename="whole.png")
        name = (await self._ask("POST", "/upload/image", data=form))["name"]
        assert await self._ask("GET", "/view", params={"filename": name, "type": "input"}) == file.getvalue()
        return filled(IMG2IMG, number, image=name, checkpoint=self.dice.choice(CHECKPOINTS))

    # How it is sent

    async def _to_prompt(self, client, number, workflow):
        body = {"prompt": workflow, "client_id": client, "front": number % 10 == 0}
        return (await self._ask("POST", "/prompt", json=body))["prompt_id"]

    async def _to_jobs(self, client, number, workflow, path="/v1/jobs"):
        options = {"json": {"workflow": workflow}, "headers": {"Idempotency-Key": str(number)}}
        return (await self._ask("POST", path, raise_for_status=False, **options))["id"]

    async def _to_run(self, client, number, workflow):
        return await self._to_jobs(client, number, workflow, "/v1/run")

    async def _abandon_run(self, client, number, workflow):
        """Whether or not the first request was accepted, there must be one job."""
        with suppress(TimeoutError):
            await asyncio.wait_for(self._to_run(client, number, workflow), self.dice.uniform(0, 0.05))
        return await self._to_jobs(client, number, workflow)

    # What its client does meanwhile

    async def _look(self, job):
        paths = ("/queue", "/history?max_items=20", f"/history/{job}", "/v1/jobs", "/system_stats", "/metrics")
        await self._ask("GET", self.dice.choice(paths))

    async def _move(self, job):
        await self._ask("POST", f"/v1/jobs/{job}/move", json={"position": 1}, raise_for_status=False)

    async def _cancel(self, job):
        self._cancelled.add(job)
        path, body = self.dice.choice([("/queue", {"delete": [job]}), (f"/v1/jobs/{job}/cancel", None)])
        await self._ask("POST", path, json=body)

    async def _cancel_running(self, job):
        self._cancelled.add(job)
        async with self.http.get(f"/v1/jobs/{job}/events") as events:
            async for line in events.content:
                if line == b"event: progress\n":
                    break
        await self._ask("POST", "/interrupt", json={"prompt_id": job})

    async def _drop_socket(self, job):
        await self._hang_up(f"GET {self.dice.choice(['/ws?previews=1', '/studio/feed'])}", HANDSHAKE + "==")

    async def _drop_stream(self, job):
        await self._hang_up(f"GET /v1/jobs/{job}/events", "Accept: text/event-stream")

    async def _drop_upload(self, job):
        """Large enough to be spooled to a file."""
        head = "Content-Type: multipart/form-data; boundary=edge\r\nContent-Length: 4000000"
        part = b'--edge\r\nContent-Disposition: form-data; name="image"; filename="half.png"\r\n\r\n'
        await self._hang_up("POST /upload/image", head, part + bytes(2_000_000))

    async def _hang_up(self, request, headers, body=b""):
        """Without reading a byte, and half of the time with a reset."""
        url = URL(self.server.url)
        _, writer = await asyncio.open_connection(url.host, url.port)
        writer.write(f"{request} HTTP/1.1\r\nHost: {url.host}\r\n{headers}\r\n\r\n".encode() + body)
        await writer.drain()
        await asyncio.sleep(self.dice.choice([0, 0.01, 0.2]))
        if self.dice.random() < 0.5:
            writer.get_extra_info("socket").setsockopt(SOL_SOCKET, SO_LINGER, struct.pack("ii", 1, 0))
        writer.transport.abort()
