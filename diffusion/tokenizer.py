"""CLIP's tokenizer, built from the merge table that ships with the package."""

import gzip
from functools import cache
from importlib.resources import files

from tokenizers.normalizers import BertNormalizer
from tokenizers.pre_tokenizers import ByteLevel
from transformers import CLIPTokenizer

START, END = 49406, 49407
# Drops control characters and makes each Chinese character a word, as the tokenizer that ComfyUI's seeds rely on does.
CLEANER = BertNormalizer(clean_text=True, handle_chinese_chars=True, strip_accents=False, lowercase=False)


def token_ids(text: str) -> list[int]:
    return clip_tokenizer().backend_tokenizer.encode(CLEANER.normalize_str(text), add_special_tokens=False).ids


@cache
def clip_tokenizer() -> CLIPTokenizer:
    table = gzip.decompress((files("latentloom.diffusion") / "data" / "clip-merges.txt.gz").read_bytes())
    merges = [tuple(line.split()) for line in table.decode().split("\n")]
    letters = sorted(ByteLevel.alphabet())
    words = [
        *letters,
        *(f"{letter}</w>" for letter in letters),
        *map("".join, merges),
        "<|startoftext|>",
        "<|endoftext|>",
    ]
    return CLIPTokenizer(vocab={word: index for index, word in enumerate(words)}, merges=merges)
