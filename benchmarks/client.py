"""The least client of ComfyUI's protocol, so that one script can drive any server that speaks it."""

import json
import time
import urllib.request
from pathlib import Path
from typing import Any

Workflow = dict[str, Any]


class Client:
    def __init__(self, url: str) -> None:
        self.url = url.rstrip("/")

    def request(self, path: str, body: bytes | None = None, content_type: str = "application/json") -> Any:
        with urllib.request.urlopen(
            urllib.request.Request(self.url + path, body, {"Content-Type": content_type})
        ) as reply:
            return json.load(reply)

    def upload(self, image: Path) -> None:
        head = f'--edge\r\nContent-Disposition: form-data; name="image"; filename="{image.name}"\r\n\r\n'
        self.request(
            "/upload/image",
            head.encode() + image.read_bytes() + b"\r\n--edge--\r\n",
            "multipart/form-data; boundary=edge",
        )

    def submit(self, workflow: Workflow) -> str:
        return self.request("/prompt", json.dumps({"prompt": workflow}).encode())["prompt_id"]

    def timed(self, *workflows: Workflow) -> float:
        """Seconds from submitting them all to the end of the last. Polling at 2% of the wait keeps it fair."""
        start = time.perf_counter()
        for job in [self.submit(workflow) for workflow in workflows]:
            since = time.perf_counter()
            while not (entry := self.request(f"/history/{job}").get(job)):
                time.sleep(min(0.5, max(0.001, (time.perf_counter() - since) / 50)))
            if entry["status"]["status_str"] != "success":
                raise OSError(entry["status"]["messages"][-1])
        return time.perf_counter() - start
