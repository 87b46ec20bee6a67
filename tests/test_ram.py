"""The default budgets, in a container."""

import psutil
import pytest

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
