"""The default budgets, in a container."""

import psutil
import pytest
from servers import Server

from latentloom.diffusion import device, ram
from latentloom.diffusion.residency import Residency
from latentloom.settings import Settings

WHOLE = psutil.virtual_memory().total


@pytest.mark.parametrize(("limit", "expected"), [("max", WHOLE), (2**63 - 4096, WHOLE), (10**9, 10**9)])
def test_a_containers_limit_sets_the_budgets(tmp_path, monkeypatch, limit, expected):
    (tmp_path / "memory.max").write_text(f"{limit}\n")
    monkeypatch.setattr(ram, "LIMIT_FILES", [tmp_path / "memory.max", tmp_path / "absent"])
    assert Residency(device.choose("cpu", "fp32")).budget == int(0.6 * expected)
    assert Settings.resolve().memory_cache == expected // 10


@pytest.mark.parametrize("usage", ["anon 300\nfile 600\nshmem 50\n", "rss 7\ntotal_rss 350\ntotal_cache 600\n"])
def test_free_memory_is_what_a_container_has_left(tmp_path, monkeypatch, usage):
    (tmp_path / "memory.max").write_text("1000\n")
    (tmp_path / "memory.stat").write_text(usage)
    monkeypatch.setattr(ram, "LIMIT_FILES", [tmp_path / "memory.max"])
    assert device.choose("cpu", "fp32").free_memory == 650


def test_the_server_reports_a_containers_memory(tmp_path):
    (tmp_path / "memory.max").write_text("1000\n")
    (tmp_path / "memory.stat").write_text("anon 300\n")
    (tmp_path / "container.py").write_text(
        "from pathlib import Path\nfrom latentloom.diffusion import ram\n"
        "ram.LIMIT_FILES = [Path(__file__).with_name('memory.max')]\n"
    )
    with Server(tmp_path / "data", "--plugins", tmp_path) as server:
        system = server.get("/system_stats").json["system"]
    assert (system["ram_total"], system["ram_free"]) == (1000, 700)
