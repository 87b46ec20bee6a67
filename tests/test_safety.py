import http.client

import pytest
from helpers import api, plain
from servers import Server

from latentloom import LatentloomError
from latentloom.engine import limits
from latentloom.web.guard import check_exposure


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Origin": "https://elsewhere.example"}, 403),
        ({"Origin": "null"}, 403),
        ({"Origin": "http://127.0.0.1:1"}, 403),
        ({"Host": "rebound.example", "Origin": "http://rebound.example"}, 403),
        ({"Host": "127.0.0.1.rebound.example"}, 403),
        ({"Sec-Fetch-Site": "cross-site"}, 403),
        ({"Host": "localhost:8188", "Origin": "http://localhost:8188"}, 200),
        ({"Host": "[::1]:8188"}, 200),
    ],
)
def test_other_sites_cannot_drive_the_server(server, headers, status):
    assert server.post("/prompt", {"prompt": plain()}, headers).status == status
    assert server.get("/history", headers).status == status
    assert (server.get("/ws", headers).status == 403) == (status == 403)


def test_only_a_named_origin_is_let_in(tmp_path):
    friend, stranger = "http://localhost:3000", "http://localhost:3001"
    with Server(tmp_path, "--allow-origin", f"{friend}/", "--token", "sesame") as server:
        for origin, is_named in ((friend, True), (stranger, False), ("null", False)):
            asked = server.request("OPTIONS", "/prompt", None, {"Origin": origin})
            sent = server.post("/prompt?token=sesame", {"prompt": plain()}, {"Origin": origin})
            shown = server.get("/queue", {"Sec-Fetch-Site": "cross-site", "Referer": f"{origin}/a"}, token="sesame")
            assert (asked.status, sent.status, shown.status) == ((204, 200, 200) if is_named else (401, 403, 403))
            shared = {reply.headers["Access-Control-Allow-Origin"] for reply in (asked, sent)}
            assert shared == {origin if is_named else None}
        (job,) = server.get("/v1/jobs", token="sesame").json["jobs"]
        events = server.get(job["urls"]["events"], {"Origin": friend}, token="sesame")
        assert events.headers["Access-Control-Allow-Origin"] == friend
        assert server.get("/queue", {"Origin": friend}).status == 401


@pytest.mark.parametrize(
    ("host", "token", "origin", "words"),
    [
        ("0.0.0.0", "", "http://a", "other machines"),
        ("::1", "", "*", "any page"),
        ("::1", "x", "null", "not an origin"),
    ],
)
def test_careless_exposure_is_refused(host, token, origin, words):
    with pytest.raises(LatentloomError, match=words):
        check_exposure(host, token, [origin])


def test_a_token_is_needed_once_one_is_set(tmp_path):
    with Server(tmp_path, "--token", "sesame") as server:
        assert server.get("/queue").status == 401
        assert server.get("/v1/queue", {"Authorization": "Bearer sésame"}).status == 401
        assert server.get("/v1/jobs", token="sesame").status == 200
        reply = server.get("/system_stats", {"Authorization": "Bearer sesame", "Host": "studio.example"})
        assert reply.status == 200
        assert b"sesame" not in reply.data


@pytest.mark.parametrize(
    "name", ["../jobs.db", "..\\jobs.db", "a/../../jobs.db", "{data}/jobs.db", "C:/jobs.db", "a\0"]
)
def test_no_name_leaves_its_folder(server, name):
    name = name.format(data=server.data)
    assert server.get("/view", filename=name).status == 400
    assert server.get("/view", filename="x", subfolder=name).status == 400
    assert server.upload("x", b"data", subfolder=name, overwrite="true").status == 400
    assert server.post("/prompt", {"prompt": plain(prefix=name)}).status == 400
    load = api(load=("LoadImage", {}), look=("PreviewImage", {"images": ["load", 0]}))
    assert server.post("/v1/jobs", {"workflow": load, "inputs": {"load.image": name}}).status == 400


def test_uploads_reach_only_the_picture_folders(server):
    assert server.upload("../plugins/x.py", b"data").status == 400
    assert server.upload("x.py", b"data", type="plugins").status == 400
    assert server.upload(".", b"data").status == 400
    assert server.get("/view", filename="jobs.db", type="..").status == 400
    assert server.get("/models/..").status == 404


@pytest.mark.parametrize("name", ["page.html", "drawing.svg", "script.js"])
def test_uploads_are_never_served_as_active_content(server, name):
    server.upload(name, b"<script>alert(1)</script>")
    headers = server.get("/view", filename=name, type="input").headers
    assert (headers["Content-Type"], headers["X-Content-Type-Options"]) == ("application/octet-stream", "nosniff")
    assert headers["Content-Disposition"].startswith("attachment")


@pytest.mark.parametrize(
    ("name", "valid"), [("a/b", False), ("hf://a/b/c.ckpt", False), ("v1-5-pruned-emaonly-fp16.safetensors", True)]
)
def test_a_job_may_download_only_from_the_catalogue(server, name, valid):
    workflow = api(
        load=("CheckpointLoaderSimple", {"ckpt_name": name}),
        blank=("EmptyLatentImage", {}),
        decode=("VAEDecode", {"samples": ["blank", 0], "vae": ["load", 2]}),
        look=("PreviewImage", {"images": ["decode", 0]}),
    )
    assert server.post("/v1/validate", {"workflow": workflow}).json["valid"] == valid


@pytest.mark.parametrize(
    ("path", "limit"), [("/prompt", limits.WORKFLOW_BYTES), ("/upload/image", limits.UPLOAD_BYTES)]
)
def test_a_body_past_the_limit_is_refused_unread(server, path, limit):
    connection = http.client.HTTPConnection(server.url.removeprefix("http://"), timeout=10)
    connection.request("POST", path, headers={"Content-Length": str(limit + 1)})
    assert connection.getresponse().status == 413
    connection.close()
