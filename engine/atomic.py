"""Writing files so that nobody ever sees half of one."""

import secrets
from pathlib import Path


def replace_file(path: Path, *chunks: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{secrets.token_hex(8)}.partial")
    try:
        with partial.open("wb") as file:
            file.writelines(chunks)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def create_file(path: Path, data: bytes) -> bool:
    """Write a new file; False if the name is taken. A write that fails leaves nothing behind."""
    try:
        file = path.open("xb")
    except FileExistsError:
        return False
    try:
        with file:
            file.write(data)
    except BaseException:
        path.unlink()
        raise
    return True
