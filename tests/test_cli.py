import json
import subprocess
import sys

import pytest
from helpers import ROOT, SMALL, TXT2IMG, api
from PIL import Image

from latentloom.cli import main

SETS = [word for name, value in SMALL.items() for word in ("--set", f"{name}={value}")]
PLUGIN = """
from latentloom.plugin import Image, node

@node("Dim", category="mine")
def dim(image: Image, by: float = 1.0) -> Image:
    "Darken."
    return image * by * {}
"""


@pytest.fixture
def cli(tmp_path, models, capsys, monkeypatch):
    monkeypatch.setenv("LATENTLOOM_MODELS", str(models))
    monkeypatch.setenv("LATENTLOOM_DATA", str(tmp_path))

    def call(*words, status=0):
        assert main([*map(str, words)]) == status
        captured = capsys.readouterr()
        return captured.err if status else captured.out

    return call


def test_a_download_is_announced_with_its_size_and_licence(tmp_path, capsys):
    assert main(["validate", str(ROOT / "workflows" / "z-image-turbo.json"), "--data", str(tmp_path)]) == 0
    assert "(335 MB, licence: Apache-2.0) is not here yet" in capsys.readouterr().err


def test_run_prints_the_saved_files(cli, tmp_path):
    printed = cli(
        "run", TXT2IMG, *SETS, "--set", "prompt=a=b", "--set", "KSampler.seed=7", "--output", tmp_path / "out"
    )
    assert printed == f"{tmp_path / 'out' / 'txt2img_00001_.png'}\n"
    nodes = json.loads(Image.open(printed.strip()).info["prompt"])
    assert (nodes["positive"]["inputs"]["text"], nodes["sampler"]["inputs"]["seed"]) == ("a=b", 7)


def test_a_repeat_in_a_new_process_imports_no_torch(cli):
    command = [sys.executable, "-X", "importtime", ROOT / "main.py", "run", TXT2IMG, *SETS]
    first, second = (subprocess.run(command, capture_output=True, text=True, check=True) for _ in range(2))
    assert " torch\n" in first.stderr
    assert "left" in first.stderr
    assert " torch\n" not in second.stderr
    assert Image.open(first.stdout.strip()).tobytes() == Image.open(second.stdout.strip()).tobytes()


def test_a_dry_run_says_what_would_run_and_why(cli, tmp_path):
    assert "run   sampler (KSampler): it has not run before" in cli("run", TXT2IMG, *SETS, "--dry-run")
    assert not (tmp_path / "output").exists()
    cli("run", TXT2IMG, *SETS)
    edited = cli("run", TXT2IMG, *SETS, "--set", "prompt=a fox", "--dry-run")
    assert "run   positive (CLIPTextEncode): text changed" in edited
    assert "skip  negative (CLIPTextEncode): cached" in edited
    assert "run   sampler (KSampler): positive changed" in edited
    assert "the device or precision" in cli("run", TXT2IMG, *SETS, "--precision", "fp16", "--dry-run")


def test_cache_shows_and_clears(cli):
    cli("run", TXT2IMG, *SETS)
    assert ": 0 entries" not in cli("cache")
    assert ": 0 entries" in cli("cache", "clear")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["run", "nowhere.json"], "no file or template nowhere.json; the templates are controlnet, demo"),
        (["run", "workflows/img2img.jsn"], "did you mean 'img2img'"),
        (["run", "nowhere.json", "--models", "modles"], "modles does not exist"),
        (["validate", TXT2IMG, "--set", "steps=many"], "node sampler (KSampler), input steps"),
        (["run", TXT2IMG, *SETS, "--device", "cuda:99"], "no device cuda:99"),
        (["--precision", "fp64", "nodes"], "choose auto, fp32"),
        (["cache", "--disk-cache", "lots"], "write a size"),
        (["nodes", "Ksampler"], "did you mean 'KSampler'"),
        (["--port", "0", "--host", "0.0.0.0"], "--token"),
    ],
)
def test_a_mistake_gets_a_plain_message(cli, words, message):
    assert message in cli(*words, status=1)


def test_validate_and_nodes(cli):
    assert "is valid" in cli("validate", TXT2IMG)
    assert "KSampler" in cli("nodes")
    assert "`steps`: INT, 1 to 10000 (default 20)" in cli("nodes", "KSampler")


def test_plugins_load_and_editing_one_is_a_miss(cli, tmp_path, caplog, monkeypatch):
    monkeypatch.setattr("latentloom.engine.cache.SECONDS_PER_ENTRY", -1)
    (folder := tmp_path / "plugins").mkdir()
    (folder / "broken.py").write_text("import no_such_package")
    (folder / "usurper.py").write_text(PLUGIN.format(1).replace("Dim", "KSampler"))
    workflow = api(
        a=("EmptyImage", {"width": 8, "height": 8, "color": 200}),
        b=("Dim", {"image": ["a", 0]}),
        c=("SaveImage", {"images": ["b", 0]}),
    )
    (tmp_path / "dim.json").write_text(json.dumps(workflow))
    for factor, level in ((0.5, 100), (0.1, 20)):
        (folder / "dim.py").write_text(PLUGIN.format(factor))
        assert Image.open(cli("run", tmp_path / "dim.json").strip()).getpixel((0, 0)) == (0, 0, level)
    assert "broken.py was left out: ModuleNotFoundError" in caplog.text
    assert "already a node called KSampler" in caplog.text
