"""Sound requests to every route that takes input, each spoilt at random. None may give a 500, hang or cost a worker."""

import io
import json
from urllib.parse import quote, urlencode

import pytest
from helpers import plain
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from servers import Server, until

from latentloom.web.api.models import EXAMPLE

PICTURE = {"filename": "a.png", "subfolder": "", "type": "input"}
EXTRA = {"client_id": "a", "extra_pnginfo": {"workflow": {"nodes": []}}}
PROMPT = {"prompt": plain(), "prompt_id": "", "number": 1, "front": False, "partial_execution_targets": ["save"]}
SUBMISSION = {"workflow": EXAMPLE, "inputs": {"colour": 1, "blank.width": 8, "blank.height": 8}}
# The query and the body. /studio/downloads is left out, so that nothing can reach another host.
SOUND = {
    "POST /prompt": ({}, PROMPT | {"extra_data": EXTRA}),
    "POST /queue": ({}, {"clear": False, "delete": ["a"]}),
    "POST /history": ({}, {"clear": False, "delete": ["a"]}),
    "POST /interrupt": ({}, {"prompt_id": "a"}),
    "POST /free": ({}, {"unload_models": False, "free_memory": False}),
    "GET /history": ({"max_items": 3, "offset": 0}, None),
    "GET /view": (PICTURE | {"preview": "jpeg;50", "channel": "rgb"}, None),
    "GET /studio/thumbnail": (PICTURE, None),
    "GET /studio/files": ({"type": "LoadImage", "input": "image"}, None),
    "PUT /studio/workflow": ({"name": "a"}, {"workflow": EXAMPLE, "replaces": None}),
    "GET /studio/workflow": ({"name": "a"}, None),
    "DELETE /studio/workflow": ({"name": "b", "revision": "a"}, None),
    "POST /studio/check": ({}, SUBMISSION),
    "POST /studio/plan": ({}, SUBMISSION),
    "POST /studio/tokens": ({}, SUBMISSION),
    "POST /v1/run": ({}, SUBMISSION),
    "POST /v1/sweeps": ({}, SUBMISSION | {"sweep": {"blank.batch_size": "1,2"}, "rows": [{"colour": 3}]}),
    "POST /v1/convert": ({"to": "comfy"}, EXAMPLE),
}
FORM = {
    "kind": "multipart/form-data; boundary=edge",
    "fields": {"subfolder": "a", "type": "temp", "overwrite": "true", "original_ref": json.dumps(PICTURE)},
    "headers": {"Content-Type": "text/plain; charset=utf-8", "Content-Transfer-Encoding": "binary"},
    "disposition": 'form-data; name="image"',
    "filename": "b.png",
}

AWKWARD = ["", " ", ".", "..", "/", "a/", "a.png", "a.png/b", "a [temp]", "\0", "\r\n", '"', "{", "%", "é", "\ud800"]
AWKWARD += ["x" * 300, "x" * 9000, "-1", "1e999", "nan", "webp;-1", "jpeg;x", "a", "save", "text/plain; charset=no"]
NUMBERS = [-1, 0, 1, 2, 0.5, 2**31, 2**63, -(2**64), 10**400, 1e308, float("nan"), float("inf")]
TEXTS = st.sampled_from(AWKWARD) | st.text(max_size=8)
SCALARS = TEXTS | st.sampled_from([None, True, False, *NUMBERS])
JUNK = SCALARS | st.lists(SCALARS, max_size=3) | st.dictionaries(TEXTS, SCALARS, max_size=2)


@st.composite
def spoilt(draw, value):
    """With one thing replaced, renamed or dropped, at any depth."""
    if not value or not isinstance(value, dict | list) or draw(st.integers(0, 9)) == 9:
        return draw(JUNK)
    entries = dict(value) if isinstance(value, dict) else dict(enumerate(value))
    key, how = draw(st.sampled_from([*entries])), draw(st.integers(0, 7))
    if how < 6:
        entries[key] = draw(spoilt(entries[key]))
    elif how == 6:
        entries[draw(TEXTS)] = entries.pop(key)
    else:
        del entries[key]
    return entries if isinstance(value, dict) else [*entries.values()]


def png():
    Image.new("RGBA", (8, 8)).save(file := io.BytesIO(), "png")
    return file.getvalue()


def entries_of(value):
    return value.items() if isinstance(value, dict) else [("filename", value)]


def send(server, route, query, body):
    method, path = route.split()
    return server.request(method, f"{path}?{urlencode([*entries_of(query)], errors='surrogatepass')}", body)


def upload(server, path, form, file):
    form = dict.fromkeys(FORM, "") | dict(entries_of(form))
    headers = "".join(f"{name}: {value}\r\n" for name, value in entries_of(form["headers"]))
    part = "--edge\r\n{}Content-Disposition: {}\r\n\r\n"
    text = "".join(f"{part.format(headers, f'form-data; name={k}')}{v}\r\n" for k, v in entries_of(form["fields"]))
    text += part.format("", f'{form["disposition"]}; filename="{form["filename"]}"')
    body = text.encode(errors="surrogatepass") + file + b"\r\n--edge--\r\n"
    return server.post(path, body, {"Content-Type": ascii(form["kind"]).strip("'")})


@pytest.fixture(scope="module")
def target(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HF_HUB_OFFLINE", "1")
        server = Server(tmp_path_factory.mktemp("target"))
    with server:
        server.upload("a.png", png())
        for route, (query, body) in SOUND.items():
            assert send(server, route, query, body).status < 300, route
        assert upload(server, "/upload/mask", FORM, png()).status == 200
        yield server
        until(lambda: server.get("/prompt").json["exec_info"]["queue_remaining"] == 0)
        for path in ("/history", "/v1/jobs?limit=500", "/object_info", "/studio/workflows"):
            json.loads(server.get(path).data, parse_constant=pytest.fail)
        assert "latentloom_worker_restarts_total 0\n" in server.get("/metrics").data.decode()
        assert "Traceback" not in server.log


@pytest.mark.parametrize("route", SOUND)
@settings(max_examples=settings().max_examples // 2)
@given(data=st.data())
def test_a_spoilt_request_is_refused_or_met(target, route, data):
    query, body = SOUND[route]
    if body and (not query or data.draw(st.booleans())):
        body = data.draw(spoilt(body))
    else:
        query = data.draw(spoilt(query))
    assert send(target, route, query, body).status < 500, target.log[-1500:]


@given(st.sampled_from(["/history/", "/object_info/", "/models/", "/editor/", "/v1/jobs/", "/v1/sweeps/"]), TEXTS)
def test_any_name_in_a_path_is_answered(target, path, name):
    assert target.get(path + quote(name, safe="", errors="surrogatepass")).status < 500, target.log[-1500:]


@given(st.sampled_from(["/upload/image", "/upload/mask"]), spoilt(FORM), st.sampled_from([png(), png()[:40], b""]))
def test_a_spoilt_upload_is_refused_or_met(target, path, form, file):
    assert upload(target, path, form, file).status < 500, target.log[-1500:]
