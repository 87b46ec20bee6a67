import csv
import json
import sqlite3

import numpy as np
import pytest
from helpers import SMALL, TXT2IMG, api, plain
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from servers import until

from latentloom import InvalidWorkflow
from latentloom.cli import main
from latentloom.engine import rows, sweeps
from latentloom.engine.events import NodeFinished
from latentloom.engine.jobs.store import MIGRATIONS, Store


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("4,7, 10,", ["4", "7", "10"]),
        ("1..4", [1, 2, 3, 4]),
        ("3..1,9", [3, 2, 1, "9"]),
        ("0..0.3:0.1", [0, 0.1, 0.2, 0.3]),
        ("18446744073709551614..18446744073709551615", [2**64 - 2, 2**64 - 1]),
        ('a fox, "a cat, asleep",""', ["a fox", "a cat, asleep", ""]),
    ],
)
def test_values_from_text(text, values):
    assert sweeps.values_of("x", text) == values


@pytest.mark.parametrize(
    ("over", "complaint"),
    [
        ({"cfg": "4,seven"}, "'seven' is not a finite number"),
        ({"sead": "1..3"}, "did you mean 'seed'"),
        ({"seed": "1..99999999999999"}, "from 1 to 10,000 cells"),
        ({"seed": "1..3:0"}, "a step of zero"),
        ({"seed": []}, "no values"),
        ({"seed": 5}, "a list or text"),
        ({}, "nothing to sweep"),
        ({"seed": [1], "sampler.seed": [2]}, "seed and sampler.seed set the same input"),
    ],
)
def test_a_bad_axis_is_refused_before_any_work(session, over, complaint):
    with pytest.raises(InvalidWorkflow, match=complaint):
        session.sweep(TXT2IMG, over, **SMALL)
    assert not session.settings.output.exists()


def test_shared_work_runs_once_and_models_are_not_swapped(studio):
    over = {"seed": "1..2", "prompt": ["a fox", "a cat"], "checkpoint": ["tiny.safetensors", "other.safetensors"]}
    _, cells = studio.cells(TXT2IMG, SMALL | {"steps": 1}, over, None)
    order, events = [], []
    studio.run_cells(cells, lambda cell, program: order.append(cell.place) or events.append)
    assert [place["checkpoint"][0] for place in order] == list("ttttoooo")
    ran = [event.node for event in events if isinstance(event, NodeFinished)]
    assert [ran.count(node) for node in ("negative", "positive", "sampler")] == [2, 4, 8]


def test_the_grid_has_each_cell_in_its_place_and_each_cell_reruns_alone(session):
    swept = session.sweep(
        plain(), {"blank.width": [200, 180], "blank.color": [0xFF0000, 0x00FF00, 0xFF]}, **{"blank.height": 100}
    )
    grid = np.asarray(Image.open(swept.grid))
    across, down = (grid.shape[1] - 7) / 3, (grid.shape[0] - 7) / 2
    for index, cell in enumerate(swept.cells):
        (image,) = cell.pictures
        assert (image.width, int.from_bytes(image.getpixel((0, 0)))) == tuple(cell.values.values())
        tile = grid[round(index // 3 * down) :][: round(down), round(index % 3 * across) :][:, : round(across)]
        assert tuple(tile[50, 100]) == image.getpixel((0, 0))
        assert (tile[110:] < 100).all(-1).any()  # its label
        assert session.run(json.loads(image.text["latentloom"]))[0].tobytes() == image.tobytes()


@pytest.mark.parametrize(
    ("sampler", "is_computed_alone"),
    [("euler", True), ("euler_ancestral", True), ("dpmpp_2m_sde", True), ("dpm_adaptive", False)],
)
def test_one_picture_of_a_batch_reruns_alone(session, sampler, is_computed_alone):
    inputs = SMALL | {"batch_size": 3, "sampler": sampler, "width": 24, "height": 40, "sampler.denoise": 0.3}
    batch = [np.asarray(image, int) for image in session.run(TXT2IMG, **inputs)]
    path = sorted(session.settings.output.iterdir())[1]
    (alone,) = session.run(path)
    assert np.abs(batch[1] - alone).max() <= 1 < np.abs(batch[0] - alone).max()
    assert ("only" in session.validate(path).graph.nodes["canvas"].inputs) == is_computed_alone


CLEAN = [{"prompt": "a café, at dusk", "seed": "1"}, {"prompt": 'a "fox"; asleep'}]


@pytest.mark.parametrize(
    "text",
    [
        'prompt,seed\n"a café, at dusk",1\n"a ""fox""; asleep",\n',
        '\ufeffprompt;seed;\r\na café, at dusk;1;\r\n;;\r\n"a ""fox""; asleep";;\r\n',
        'sep=;\r prompt ; seed\r"a café, at dusk"; 1 \r"a ""fox""; asleep"',
        '\nprompt\tseed\na café, at dusk\t1\na "fox"; asleep',
        "\ufeff" + "\r\n\r\n".join(json.dumps(row, ensure_ascii=False) for row in CLEAN),
        json.dumps(CLEAN, indent=2),
    ],
)
def test_rows_read_the_same_however_they_were_saved(tmp_path, text):
    (path := tmp_path / "rows").write_bytes(text.encode())
    assert [row.values for row in rows.read(path)] == CLEAN


@given(st.lists(st.text('ab ,;"\né', min_size=1).map(str.strip).filter(bool), min_size=1), st.sampled_from(",;\t"))
def test_whatever_csv_writes_is_read_back(tmp_path_factory, prompts, delimiter):
    with (path := tmp_path_factory.mktemp("rows") / "a.csv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, delimiter=delimiter).writerows([("seed", "prompt"), *enumerate(prompts)])
    assert [row.values["prompt"] for row in rows.read(path)] == prompts


@pytest.mark.parametrize(
    ("data", "complaint"),
    [
        ("prompt\ncafé".encode("cp1252"), "not UTF-8"),
        ("prompt\na".encode("utf-16-le"), "not UTF-8"),
        (b"seed,seed\n1,2", "two columns called 'seed'"),
        (b"Prompt,prompt\na,b", "two columns called 'prompt'"),
        (b'seed\n"1,200"', "write it with digits alone"),
        (b'prompt\n"a fox\na cat\n', "from line 2; is a quote unpaired"),
        (b"prompt\n", "no rows"),
        (b"prompt\na fox, asleep", "line 2 has more values .* text that holds ',' in double quotes"),
        (b"cfg;seed\n7,5;1", "write it with a decimal point"),
        (b"promt\na fox", "did you mean 'prompt'"),
    ],
)
def test_a_doubtful_table_is_explained(session, tmp_path, data, complaint):
    (path := tmp_path / "rows.csv").write_bytes(data)
    with pytest.raises(InvalidWorkflow, match=complaint):
        session.sweep(TXT2IMG, rows=path, **SMALL)


def test_a_bad_row_fails_alone(tmp_path, capsys):
    (tmp_path / "plain.json").write_text(json.dumps(plain()))
    (tmp_path / "rows.jsonl").write_text(
        '{"blank.color": 1}\n{"blank.color": -1}\n\n{"blank.color" 2}\n{"blank.color": 3}'
    )
    words = ["run", tmp_path / "plain.json", "--rows", tmp_path / "rows.jsonl", "--sweep", "blank.width=8..9"]
    assert main([*map(str, words), "--output", str(tmp_path)]) == 1
    printed = capsys.readouterr()
    *cells, grid = map(Image.open, printed.out.splitlines())
    assert [(cell.getpixel((0, 0))[2], cell.width) for cell in cells] == [(1, 8), (1, 9), (3, 8), (3, 9)]
    assert grid.filename.endswith("grid_00001_.png")
    for part in ("row 2, blank.color -1, blank.width 8: node blank", "line 4, column 16", "4 of the 8 runs failed"):
        assert part in printed.err


def test_a_sweep_over_http_outlives_the_server(own_server):
    own_server.post("/v1/queue/pause")
    body = {"workflow": plain(), "sweep": {"blank.width": "8..9"}, "rows": [{"blank.color": 255}, {"colour": 1}]}
    reply = own_server.post("/v1/sweeps", body)
    assert (reply.status, reply.json["is_finished"]) == (201, False)
    own_server.kill()
    own_server.start()
    own_server.post("/v1/queue/resume")
    sweep = until(lambda: (found := own_server.get(reply.json["urls"]["self"]).json)["is_finished"] and found)
    assert sweep["axes"] == [{"name": "row", "values": [1, 2]}, {"name": "blank.width", "values": [8, 9]}]
    good, bad = sweep["cells"][1], sweep["cells"][2]
    assert (good["job"]["sweep"], own_server.get(good["job"]["outputs"][0]["url"]).image.width) == (sweep["id"], 9)
    assert bad["job"] is None and "cannot set colour" in bad["error"]
    assert (np.asarray(own_server.get(sweep["urls"]["grid"]).image) == (0, 0, 255)).all(-1).sum() == 8 * 8 + 9 * 8


def test_a_sweep_is_cancelled_or_refused_whole(server):
    server.post("/v1/queue/pause")
    assert server.post("/v1/sweeps", {"workflow": plain(), "sweep": {"blank.width": [8, 0]}}).status == 400
    assert server.get("/v1/queue").json["queued"] == []
    urls = server.post("/v1/sweeps", {"workflow": plain(), "sweep": {"blank.width": [8, 9]}}).json["urls"]
    assert [cell["job"]["status"] for cell in server.post(urls["cancel"]).json["cells"]] == ["cancelled"] * 2
    server.post("/history", {"clear": True})
    assert server.get(urls["self"]).status == 404


def test_a_job_database_of_version_1_opens(tmp_path):
    report = {
        "saved": {"save": {"kind": "images", "files": [{"filename": "a.png", "subfolder": "", "type": "output"}]}}
    }
    with sqlite3.connect(tmp_path / "jobs.db") as old:
        old.executescript(f"{MIGRATIONS[0]} PRAGMA user_version = 1;")
        row = (1, "a", None, None, 1, "done", 1, 2, 3, 0, 0, json.dumps(report | {"failure": None}))
        old.execute(f"INSERT INTO jobs VALUES ({', '.join('?' * len(row))})", row)
    old.close()
    job = (store := Store(tmp_path / "jobs.db")).job("a")
    store.close()
    assert (job.sweep, job.report.saved["save"].files[0].filename) == (None, "a.png")


def test_a_value_that_reaches_no_running_node_is_not_passed_over(session, caplog):
    workflow = plain() | {"spare": {"class_type": "EmptyImage", "inputs": {}}}
    session.validate(workflow, {"spare.color": 1})
    assert "setting spare.color has no effect: node spare is not needed" in caplog.text
    with pytest.raises(InvalidWorkflow, match="has no effect"):
        session.sweep(workflow, {"spare.color": "1..2"})


def test_a_sweep_wins_over_a_fixed_value_under_any_name(session):
    _, cells = session.cells(TXT2IMG, SMALL | {"seed": 1, "sampler.seed": 2}, {"seed": "7,8"}, None)
    assert [cell.program.steps["sampler"].literals["seed"] for cell in cells] == [7, 8]


def test_a_stray_quote_spoils_only_its_row(tmp_path):
    (path := tmp_path / "rows.csv").write_text('prompt,seed\n"OPEN" sign,1\na fox,2\n')
    assert [(row.number, bool(row.fault)) for row in rows.read(path)] == [(2, True), (3, False)]


def test_a_spreadsheets_total_is_not_a_prompt(tmp_path):
    (path := tmp_path / "rows.csv").write_text("prompt,steps\ntotal,4\na fox,6\nTotal,10\n")
    *kept, total = rows.read(path)
    assert [row.values["prompt"] for row in kept] == ["total", "a fox"]
    assert "line 4 looks like a spreadsheet's total" in total.fault


def test_a_list_is_read_under_the_name_of_json_lines(tmp_path):
    (path := tmp_path / "rows.jsonl").write_text(json.dumps(CLEAN, indent=2))
    assert [row.values for row in rows.read(path)] == CLEAN


def test_a_picture_made_from_a_typed_path_reruns_without_it(session, tmp_path):
    Image.new("RGB", (3, 2), "red").save(source := tmp_path / "cat.png")
    (first,) = session.run(
        api(load=("LoadImage", {}), save=("SaveImage", {"images": ["load", 0]})), **{"load.image": source}
    )
    source.unlink()
    assert str(tmp_path) not in str(first.text)
    assert session.run(first.filename)[0].tobytes() == first.tobytes()
