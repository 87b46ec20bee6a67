"""The package as a new user gets it: built, installed in a new environment, and used away from the checkout."""

import json
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import numpy as np
import psutil
import pytest
from helpers import ROOT
from PIL import Image
from servers import OPENER, until

pytestmark = pytest.mark.demo

SHIPPED = ("latentloom/", "demo/", "diffusion/", "engine/", "nodes/", "web/", "workflows/")
PROMPT = "a pink car at night"


def run(*words, **options):
    return subprocess.run([*map(str, words)], check=True, stdout=subprocess.PIPE, text=True, **options).stdout


@pytest.fixture(scope="module")
def tracked():
    return [name for name in run("git", "ls-files", cwd=ROOT).splitlines() if (ROOT / name).exists()]


@pytest.fixture(scope="module")
def repository(tmp_path_factory, tracked):
    folder = tmp_path_factory.mktemp("repository")
    for name in tracked:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, folder / name)
    for words in ("init -q", "add -A", "-c user.name=test -c user.email=test@example.com commit -qm All"):
        run("git", *words.split(), cwd=folder)
    return folder


def installed(folder, source):
    """The new environment's paths. It borrows this one's libraries, but not its Latentloom."""
    venv.create(folder)
    paths = {name: Path(path) for name, path in sysconfig.get_paths("venv", {"base": folder}).items()}
    run(sys.executable, "-m", "pip", "--python", folder, "install", "--quiet", "--no-deps", source)
    (paths["purelib"] / "libraries.pth").write_text(sysconfig.get_path("purelib"))
    return paths


@pytest.fixture(scope="module")
def from_wheel(tmp_path_factory, repository):
    folder = tmp_path_factory.mktemp("wheel")
    run(sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps", "--wheel-dir", folder, repository)
    return installed(folder / "environment", *folder.glob("*.whl"))


def test_a_wheel_and_a_git_url_bring_every_file(tmp_path, from_wheel, repository, tracked):
    sources = [name for name in tracked if name.startswith(SHIPPED) and not name.startswith("web/editor/")]
    expected = {name if name.startswith("latentloom/") else f"latentloom/{name}" for name in sources}
    for paths in (from_wheel, installed(tmp_path, f"git+{repository.as_uri()}")):
        files = (path for path in paths["purelib"].glob("latentloom/**/*") if path.is_file() and path.suffix != ".pyc")
        assert {path.relative_to(paths["purelib"]).as_posix() for path in files} == expected


@pytest.mark.lengthy
def test_the_command_line_python_and_curl_give_the_same_pixels(tmp_path, from_wheel, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("LATENTLOOM_DATA", str(tmp_path / "data"))
    monkeypatch.setenv("LATENTLOOM_DISK_CACHE", "0")  # so that each computes its own
    command, python = (from_wheel["scripts"] / name for name in ("latentloom", "python"))
    saved = run(command, "run", "demo", "--set", f"prompt={PROMPT}").strip()
    code = f"import latentloom as l; l.run('demo', prompt={PROMPT!r})[0].save('python.png'); print(l.__file__)"
    assert Path(run(python, "-c", code).strip()).is_relative_to(from_wheel["purelib"])
    request = {"workflow": json.loads(run(command, "convert", "demo", "--to", "native")), "inputs": {"prompt": PROMPT}}
    with (log := tmp_path / "log").open("w") as file:
        server = psutil.Popen([command, "serve", "--port", "0"], stderr=file)
    try:
        url = until(lambda: log.read_text().partition("\n")[0].partition(" is at ")[2])
        assert b"editor.js" in OPENER.open(url).read() and OPENER.open(f"{url}/editor/editor.js").read()
        options = "--silent", "--fail", "--noproxy", "*", "-H", "Accept: image/png", "-o", "curl.png"
        run("curl", f"{url}/v1/run", *options, "--data-binary", json.dumps(request))
    finally:
        server.terminate()
        server.wait()
    first, *others = (np.asarray(Image.open(path)) for path in (saved, "python.png", "curl.png"))
    assert first.std() > 10 and all(np.array_equal(first, other) for other in others)
