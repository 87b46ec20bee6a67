"""JSON from users: within limits, unambiguous, and refused with a line and column."""

import json
from collections import Counter
from typing import Any

from latentloom.engine import limits
from latentloom.engine.errors import brief, malformed


def parse(data: bytes, source: str, first_line: int = 1) -> Any:
    if len(data) > limits.WORKFLOW_BYTES:
        raise malformed(f"{source} is larger than the limit of {limits.WORKFLOW_BYTES >> 20} MB")
    if not data.strip():
        raise malformed(f"{source} is empty")
    try:
        document = json.loads(data, object_pairs_hook=_without_duplicates)
        if not _is_shallow(document):
            raise RecursionError
        json.dumps(document, ensure_ascii=False).encode()
    except UnicodeEncodeError as error:
        near = error.object[max(0, error.start - 30) : error.end]
        raise malformed(f"{source} holds half of a character, at the end of {near!a}") from None
    except json.JSONDecodeError as error:
        place = f"line {first_line - 1 + error.lineno}, column {error.colno}"
        raise malformed(f"{source} is not valid JSON: {place}: {error.msg}") from None
    except UnicodeDecodeError as error:
        raise malformed(f"{source} is not UTF-8 text (see byte {error.start}); save it as UTF-8 JSON") from None
    except RecursionError:
        raise malformed(f"{source} is nested deeper than the limit of {limits.NESTING} levels") from None
    except ValueError as error:
        raise malformed(f"{source}: {error}") from None
    return document


def standard(document: object, indent: int | None = None) -> str:
    """With null for the NaN that ComfyUI leaves in its files, which no browser reads."""
    text = json.dumps(document, indent=indent, ensure_ascii=False)
    if "NaN" not in text and "Infinity" not in text:
        return text
    return json.dumps(json.loads(text, parse_constant=lambda _: None), indent=indent, ensure_ascii=False)


def _without_duplicates(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    result = dict(pairs)
    if len(result) < len(pairs):
        ((key, _),) = Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f"the key {brief(key)} appears twice in one object")
    return result


def _is_shallow(document: Any) -> bool:
    level = [[document]]
    for _ in range(limits.NESTING + 1):
        children = (child for item in level for child in (item.values() if isinstance(item, dict) else item))
        if not (level := [child for child in children if isinstance(child, dict | list)]):  # type: ignore[misc]
            return True
    return False
