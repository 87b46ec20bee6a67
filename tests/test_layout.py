import ast
import subprocess
import sys

import pytest
from helpers import ROOT

from latentloom import reference
from latentloom.nodes import BUILT_IN

MAY_IMPORT = {
    "engine": {"engine"},
    "diffusion": {"diffusion"},
    "nodes": {"nodes", "engine", "diffusion"},
    "web": {"web", "engine"},
}


def imported_by(path):
    for statement in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(statement, ast.Import):
            yield from (alias.name for alias in statement.names)
        elif isinstance(statement, ast.ImportFrom):
            assert not statement.level, f"{path} has a relative import"
            yield from (f"{statement.module}.{alias.name}" for alias in statement.names)


@pytest.mark.parametrize("package", MAY_IMPORT)
def test_imports_go_one_way(package):
    names = {name for path in (ROOT / package).rglob("*.py") for name in imported_by(path)}
    ours = {name.split(".")[1] for name in names if name.startswith("latentloom.")}
    assert ours == MAY_IMPORT[package]
    assert any(name.split(".")[0] == "torch" for name in names) == (package == "diffusion")


def test_the_server_imports_no_torch():
    code = "import sys, latentloom.cli, latentloom.serving; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_the_node_reference_is_current():
    pages = "\n\n".join(map(reference.page, dict.fromkeys(BUILT_IN.values())))
    assert (ROOT / "docs" / "nodes.md").read_text(encoding="utf-8").endswith(pages + "\n"), "run `make docs`"
