import base64
import json

import jsonschema
import pytest
from helpers import plain
from servers import OPENER, via

NAMED = {
    "latentloom": 1,
    "inputs": {"colour": "blank.color"},
    "nodes": {"blank": {"type": "EmptyImage"}, "save": {"type": "SaveImage", "inputs": {"images": {"from": "blank"}}}},
}


def test_one_call_gives_the_pictures(server):
    request = {"workflow": NAMED, "inputs": {"colour": 0x0000FF, "blank.width": 5}}
    job = server.post("/v1/run", request).json
    assert job["status"] == "done"
    assert base64.b64decode(job["outputs"][0]["data_base64"]) == server.get(job["outputs"][0]["url"]).data
    assert job["nodes"]["blank"]["seconds"] > 0
    reply = server.post("/v1/run", request, {"Accept": "image/png"})
    assert (reply.image.size, reply.image.getpixel((0, 0))) == ((5, 512), (0, 0, 255))
    assert server.get(reply.headers["Content-Location"]).json["nodes"]["blank"]["status"] == "cached"
    assert server.get(f"/v1/jobs/{job['id']}/workflow").json["nodes"]["blank"]["inputs"] == {"color": 255, "width": 5}


def test_a_failed_job_says_why_and_can_be_retried(server):
    reply = server.post("/v1/run", {"workflow": via("Misbehave", how="raise")})
    assert (reply.status, reply.json["status"], reply.json["error"]["node_id"]) == (422, "failed", "middle")
    assert reply.json["nodes"]["save"]["status"] == "not_run"
    again = server.post(f"/v1/jobs/{reply.json['id']}/retry").json
    assert again["id"] != reply.json["id"]
    assert server.finished(again["id"])["nodes"]["blank"]["status"] == "cached"


def test_validation_runs_nothing(server):
    assert server.post("/v1/validate", {"workflow": NAMED}).json["valid"]
    verdict = server.post("/v1/validate", {"workflow": NAMED, "inputs": {"colour": -1, "blank.width": 0}}).json
    assert (verdict["valid"], [problem["input"] for problem in verdict["problems"]]) == (False, ["width", "color"])
    assert server.get("/v1/jobs").json == {"jobs": [], "next_cursor": None}


def test_an_idempotency_key_makes_one_job(server):
    replies = [server.post("/v1/jobs", {"workflow": plain(color)}, {"Idempotency-Key": "k"}) for color in (1, 1, 2)]
    assert [reply.status for reply in replies] == [201, 200, 409]
    assert replies[0].json["id"] == replies[1].json["id"]


def test_a_repeated_request_finds_its_job_after_its_input_has_gone(server):
    server.upload("brief.png", server.post("/v1/run", {"workflow": plain()}, {"Accept": "image/png"}).data)
    request = {"workflow": plain() | {"blank": {"class_type": "LoadImage", "inputs": {"image": "brief.png"}}}}
    first = server.post("/v1/run", request, {"Idempotency-Key": "brief"}).json
    (server.data / "input" / "brief.png").unlink()
    assert server.post("/v1/run", request, {"Idempotency-Key": "brief"}).json == first


def test_events_follow_a_job_to_its_end(server):
    server.post("/v1/queue/pause")
    job = server.submit(via("Linger", steps=3, preview_bytes=2))
    with OPENER.open(f"{server.url}/v1/jobs/{job}/events", timeout=60) as stream:
        server.post("/v1/queue/resume")
        blocks = stream.read().decode().strip().split("\n\n")
    events = [(name.removeprefix("event: "), json.loads(data)) for name, data in (b.split("\ndata: ") for b in blocks)]
    assert [data["status"] for name, data in events if name == "status"] == ["queued", "running", "done"]
    values = [data["value"] for name, data in events if name == "progress"]
    assert values == sorted(values)
    assert values[-1] == 1
    assert [name for name, _ in events if name in ("preview", "output")] == ["preview"] * 3 + ["output"]
    assert server.get(f"/v1/jobs/{job}/events").data.count(b"event: ") == 1


def test_a_paused_queue_is_reordered_and_runs_in_that_order(server):
    server.post("/v1/queue/pause")
    order = [server.submit(plain(color)) for color in range(5)]
    for index, position in [(4, 0), (0, 99), (3, 1), (1, 2), (2, 2)] * 30:
        order.insert(position, moved := order.pop(index))
        assert server.post(f"/v1/jobs/{moved}/move", {"position": position}).json["queue_position"] == min(position, 4)
    order.append(server.submit(plain(9)))
    assert server.get("/v1/queue").json == {"paused": True, "running": [], "queued": order}
    server.post("/v1/queue/resume")
    assert sorted(order, key=lambda job: server.finished(job)["outputs"][0]["name"]) == order


def test_cancelling_and_what_each_state_allows(server):
    running, queued = server.lingering(), server.submit(plain())
    assert server.post(f"/v1/jobs/{running}/move", {"position": 0}).status == 409
    assert server.post(f"/v1/jobs/{running}/retry").status == 409
    assert server.request("DELETE", f"/v1/jobs/{queued}").status == 409
    assert server.post(f"/v1/jobs/{queued}/cancel").json["status"] == "cancelled"
    server.post(f"/v1/jobs/{running}/cancel")
    assert server.finished(running)["nodes"]["middle"]["status"] == "stopped"
    assert server.request("DELETE", f"/v1/jobs/{queued}").status == 204
    assert server.job(queued)["error"]["code"] == "not_found"


def test_history_comes_in_pages(server):
    jobs = [server.finished(server.submit(plain(color)))["id"] for color in range(5)]
    pages = [[job["id"] for job in page] for page in server.pages(limit=2, status="done")]
    assert pages == [jobs[:2:-1], jobs[2:0:-1], jobs[:1]]
    assert 'latentloom_jobs{status="done"} 5\n' in server.get("/metrics").data.decode()


@pytest.mark.parametrize("known", [True, False])
def test_every_operation_answers_as_the_openapi_document_says(server, known):
    document = server.get("/v1/openapi.json").json
    assert len(document["paths"]) > 10
    for path, operations in document["paths"].items():
        for method, operation in operations.items():
            job = server.finished(server.submit(plain()))["id"] if known else "unknown"
            if known and "sweeps" in path:
                job = server.post("/v1/sweeps", {"workflow": plain(), "sweep": {"blank.color": [1]}}).json["id"]
            body = {"position": 0} if "move" in path else plain() if "convert" in path else {"workflow": plain()}
            reply = server.request(method.upper(), path.replace("{id}", job), operation.get("requestBody") and body)
            server.post("/v1/queue/resume")
            assert (reply.status == 404) == ("{id}" in path and not known)
            described = operation["responses"][str(reply.status) if reply.status < 400 else "default"]["content"]
            if reply.data and (schema := described[reply.headers.get_content_type()].get("schema")):
                jsonschema.validate(reply.json, schema | {"components": document["components"]})
