"""The examples in the docs run as they are written, on tiny models and with the templates' sizes and steps cut down."""

import json
import re
import shlex
import shutil
import subprocess

import pytest
import standins
from helpers import ROOT, SMALL, TXT2IMG, plain
from PIL import Image
from servers import Server

import latentloom
from latentloom import cli, workflows

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# These install, check or need other machines. `.ci/run`, test_package.py and test_cluster.py cover what they can.
NOT_RUN = ("make", "python", ".", "pip", "pytest", "export", "ray", "scp", "kubectl", "head=$(kubectl")
TOO_LARGE = ("z-image-turbo", "demo/train.json")


def blocks(page):
    return re.findall(r"^```(\w+)\n(.*?)^```", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)


@pytest.fixture(scope="module")
def home(tmp_path_factory, tiny_weights):
    """A checkout and a home folder in one, with the files that the examples speak of."""
    home = tmp_path_factory.mktemp("home")
    standins.write(tiny_weights, home / "ComfyUI/models/checkpoints/v1-5-pruned-emaonly-fp16.safetensors")
    standins.write(standins.tiny("vae"), home / "ComfyUI/models/vae/sd-vae-ft-mse.safetensors")
    for name in ("workflows", "demo"):
        shutil.copytree(ROOT / name, home / name, ignore=shutil.ignore_patterns("*.safetensors"))
    for template in home.glob("workflows/*.json"):
        text = re.sub(r'"(width|height|resolution)": \d+', r'"\1": 64', template.read_text(encoding="utf-8"))
        template.write_text(re.sub(r'"steps": \d+', '"steps": 1', text), encoding="utf-8")
    for name in ("photo.jpg", "pictures/zork/1.jpg", "scenes/plain/1.png", "scenes/wordy/1.png"):
        (home / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (64, 64), "teal").save(home / name)
    (home / "prompts.csv").write_text("prompt\na blue boat\n")
    (home / "my-comfy-workflow.json").write_text(json.dumps(plain()))
    return home


@pytest.fixture
def at_home(home, monkeypatch):
    monkeypatch.chdir(home)
    monkeypatch.setattr(workflows, "__file__", str(home / "workflows" / "__init__.py"))
    monkeypatch.setattr(Image.Image, "show", lambda image: None)
    folders = {"HOME": "", "USERPROFILE": "", "LATENTLOOM_DATA": "", "LATENTLOOM_MODELS": "ComfyUI"}
    for name, folder in folders.items():
        monkeypatch.setenv(name, str(home / folder))
    return home


def run_line(line, home):
    words = [word for word in shlex.split(line, comments=True) if not word.startswith("LATENTLOOM_")]
    if not words or words[0] in NOT_RUN:
        return
    if words[0] == "curl":
        with Server(home / "server") as server:
            subprocess.run(["sh", "-c", line.replace("http://127.0.0.1:8188", server.url) + " --fail"], check=True)
        return
    assert words[0].endswith("latentloom"), f"nothing runs this example: {line}"
    if words[1] == "serve":
        cli.parser().parse_args(words[1:])
    else:
        is_dry = words[1] == "run" and any(name in line for name in TOO_LARGE)
        assert cli.main(words[1:] + ["--dry-run"] * is_dry) == 0, line


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page)], ids=lambda page: page.stem)
def test_the_examples_run(page, at_home):
    names = {"latentloom": latentloom}
    for language, text in blocks(page):
        if language == "python":
            exec(text, names)
        elif language == "json":
            nodes = {"seed": {"type": "PrimitiveInt"}} | json.loads(text if text[0] == "{" else f"{{{text}}}")
            document = json.loads(text) if text[0] == "{" else {"latentloom": 1, "nodes": nodes}
            (path := at_home / "workflows" / "example.json").write_text(json.dumps(document))
            assert latentloom.run(path, **dict.fromkeys(document.get("inputs", ()), "photo.jpg"))
        elif language == "sh":
            for line in text.replace("\\\n", "").splitlines():
                run_line(line, at_home)


def test_the_dry_run_prints_what_the_page_shows(session, capsys):
    ((_, text),) = blocks(ROOT / "docs" / "cache.md")
    session.run(TXT2IMG, **SMALL)
    options = ["--data", session.settings.data, "--models", session.settings.models, "--precision", "fp32"]
    options += [word for name, value in SMALL.items() for word in ("--set", f"{name}={value}")]
    command, _, shown = text.partition("\n")
    assert cli.main([*shlex.split(command)[2:], *map(str, options)]) == 0
    assert capsys.readouterr().out == shown


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    for name, anchor in re.findall(r"]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / name if name else page
        assert target.exists(), name
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", one.lower()).replace(" ", "-") for one in headings], name
