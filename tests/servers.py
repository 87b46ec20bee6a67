"""A real server in its own process, on loopback."""

import io
import json
import subprocess
import sys
import time
import urllib.error
import urllib.request
from dataclasses import dataclass
from email.message import Message
from urllib.parse import urlencode

import psutil
from helpers import PLUGINS, ROOT, api, plain
from PIL import Image

from latentloom.engine.jobs.job import Sweep
from latentloom.engine.jobs.store import Store

OPENER = urllib.request.build_opener(urllib.request.ProxyHandler({}))


@dataclass
class Reply:
    status: int
    headers: Message
    data: bytes

    @property
    def json(self):
        return json.loads(self.data)

    @property
    def image(self):
        return Image.open(io.BytesIO(self.data))


def until(condition, seconds=60, pause=0.005):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(pause)
    return result


def via(kind, color=0, **inputs):
    """The plain workflow with one more node in the middle."""
    workflow = plain(color) | {"middle": {"class_type": kind, "inputs": {"image": ["blank", 0], **inputs}}}
    workflow["save"]["inputs"]["images"] = ["middle", 0]
    return workflow


def saying(kind, **inputs):
    """A workflow that saves one node's text."""
    return api(middle=(kind, inputs), save=("SaveText", {"text": ["middle", 0]}))


def record_history(data, jobs, order):
    store = Store(data / "jobs.db")
    store.add_sweep(Sweep("past", {}, []), [(job, order) for job in jobs])
    store.close()


class Server:
    def __init__(self, data, *options):
        self.data, self.options = data, options
        self.start()

    def start(self):
        self.data.mkdir(exist_ok=True)
        settings = ["--port", "0", "--data", self.data, "--plugins", PLUGINS, *self.options]
        with (self.data / "server.log").open("w") as file:
            self.process = psutil.Popen(
                [sys.executable, ROOT / "main.py", "serve", *settings], stderr=file, stdin=subprocess.DEVNULL
            )
        until(lambda: "\n" in self.log or self.process.poll() is not None)
        self.url = self.log.partition("\n")[0].partition(" is at ")[2]
        assert self.url, self.log

    @property
    def log(self):
        return (self.data / "server.log").read_text()

    def processor_seconds(self):
        return sum(self.process.cpu_times()[:2])

    def workers(self):
        """Not the process that counts GPUs."""
        children = (
            child for child in psutil.process_iter(["ppid", "cmdline"]) if child.info["ppid"] == self.process.pid
        )
        return [child for child in children if "jobs.child" in str(child.info["cmdline"])]

    def kill(self):
        self.process.kill()
        self.process.wait()

    def __enter__(self):
        return self

    def __exit__(self, *error):
        if self.process.is_running():
            self.kill()

    def request(self, method, path, body=None, headers=None):
        data = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
        try:
            response = OPENER.open(
                urllib.request.Request(self.url + path, data, headers or {}, method=method), timeout=120
            )
        except urllib.error.HTTPError as error:
            response = error
        with response:
            return Reply(response.status, response.headers, response.read())

    def get(self, path, headers=None, **query):
        return self.request("GET", f"{path}?{urlencode(query)}" if query else path, None, headers)

    def post(self, path, body=None, headers=None):
        return self.request("POST", path, body, headers)

    def upload(self, name, data, path="/upload/image", **fields):
        part = '--edge\r\nContent-Disposition: form-data; name="{}"{}\r\n\r\n'
        form = "".join(f"{part.format(key, '')}{value}\r\n" for key, value in fields.items())
        body = (form + part.format("image", f'; filename="{name}"')).encode() + data + b"\r\n--edge--\r\n"
        return self.post(path, body, {"Content-Type": "multipart/form-data; boundary=edge"})

    def submit(self, workflow, **more):
        reply = self.post("/prompt", {"prompt": workflow, **more})
        assert reply.status == 200, reply.data
        return reply.json["prompt_id"]

    def job(self, job_id):
        return self.get(f"/v1/jobs/{job_id}").json

    def pages(self, **query):
        """The jobs on each page of /v1/jobs."""
        while query.get("cursor", 1):
            page = self.get("/v1/jobs", **query).json
            query["cursor"] = page["next_cursor"]
            yield page["jobs"]

    def finished(self, job_id):
        return until(lambda: (job := self.job(job_id))["completed_at"] and job)

    def lingering(self, **more):
        job_id = self.submit(via("Linger"), **more)
        until(lambda: (self.job(job_id)["progress"] or {}).get("step"))
        return job_id

    def texts(self, job_id):
        return [self.get(output["url"]).data.decode() for output in self.finished(job_id)["outputs"]]

    def wait_for_workers(self, count):
        until(lambda: self.get("/v1/health").json["workers"] == count)
