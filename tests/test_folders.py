"""Where a name in a workflow leads."""

import pytest

from latentloom import LatentloomError, Settings, wiring
from latentloom.engine import folders, outputs

SHARED = """# as people write it
a111:
    base_path: $WEBUI/
    checkpoints: models/Stable-diffusion
    loras: |
         models/Lora
         models/LyCORIS
commented_out:
mine:
    base_path: ../drive
    is_default: true
    unet: flux
    loras: loras
"""


def install(root, text, *files):
    for name in ("ComfyUI/models/checkpoints/own.safetensors", *files):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()
    (root / "ComfyUI" / "extra_model_paths.yaml").write_bytes(text)
    return wiring.make_folders(Settings.resolve(models=root / "ComfyUI"))


@pytest.mark.parametrize(
    "saved", [SHARED.encode(), SHARED.replace("\n", "\r\n").encode("utf-8-sig"), SHARED.encode("utf-16")]
)
def test_the_models_that_comfyui_shares_with_other_programs_are_found(tmp_path, monkeypatch, saved):
    monkeypatch.setenv("WEBUI", str(tmp_path / "webui"))
    winners = {
        ("checkpoints", "own"): "ComfyUI/models/checkpoints",
        ("checkpoints", "sd/theirs"): "webui/models/Stable-diffusion",
        ("loras", "lokr"): "webui/models/LyCORIS",
        ("loras", "twice"): "drive/loras",
        ("diffusion_models", "dev"): "drive/flux",
    }
    losers = "webui/models/Stable-diffusion/own.safetensors", "ComfyUI/models/loras/twice.safetensors"
    found = install(tmp_path, saved, *losers, *(f"{place}/{name}.safetensors" for (_, name), place in winners.items()))
    for (folder, name), place in winners.items():
        assert found.find(folder, f"{name}.safetensors").samefile(tmp_path / place / f"{name}.safetensors")
    assert found.names("loras") == ["lokr.safetensors", "twice.safetensors"]


@pytest.mark.parametrize(
    "text", [b"a:\n\tloras: x", b"- loras", b"a: b", b"a:\n  loras: [x]", b"a:\n  base_path: \xe9"]
)
def test_a_broken_list_of_model_paths_is_named(tmp_path, text):
    with pytest.raises(LatentloomError, match=r"extra_model_paths\.yaml is not"):
        install(tmp_path, text)


@pytest.mark.parametrize("name", ["NUL", "a/con.png", "COM1 .txt", "cat.png:hidden", "what?.png", "dots./a", "a.png "])
def test_names_that_windows_would_misread_are_refused_there(tmp_path, monkeypatch, name):
    monkeypatch.setattr(folders, "IS_WINDOWS", True)
    with pytest.raises(LatentloomError, match="on Windows"):
        folders.inside(tmp_path, name)
    assert folders.inside(tmp_path, "console/.a b.c.png") == tmp_path / "console" / ".a b.c.png"


@pytest.mark.parametrize("prefix", ['why? a "fox": no.', "con", "a fox... /b"])
def test_a_prefix_saves_under_the_same_name_on_windows(tmp_path, monkeypatch, prefix):
    def saved(is_windows):
        monkeypatch.setattr(folders, "IS_WINDOWS", is_windows)
        return outputs.save(
            folders.Folders(tmp_path, tmp_path, tmp_path / str(is_windows)), "output", prefix, ".png", b""
        )

    assert saved(False) == saved(True)


@pytest.mark.parametrize("name", ["/nowhere/a.safetensors", "../nowhere/a.safetensors"])
def test_a_typed_path_to_nothing_is_called_missing(session, name):
    with pytest.raises(LatentloomError, match=f"there is no '{name}'"):
        session.run("txt2img", checkpoint=name)
