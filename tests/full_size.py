"""The full-size stand-ins that a workflow names. `python tests/full_size.py MODELS FILE...` needs no network."""

import sys
from pathlib import Path
from unittest import mock

import standins

PARITY = Path(__file__).parent / "parity"


def random_vae():
    return {standins.VAE_PREFIX + key: value for key, value in standins.full("vae").items()}


def provide(text, models, is_offline=False):
    with mock.patch.object(standins, "real_vae", random_vae if is_offline else standins.real_vae):
        for name, build in standins.FULL_SIZE.items():
            is_needed = Path(name).name in text or ("embedding:" in text and "embeddings" in name)
            if is_needed and not (models / name).exists():
                standins.write(build(), models / name)


if __name__ == "__main__":
    provide(" ".join(sys.argv[2:]), Path(sys.argv[1]), is_offline=True)
