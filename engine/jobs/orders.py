"""From a checked workflow to what the queue stores."""

from collections.abc import Mapping
from typing import Any

from latentloom.engine.formats import comfy_api, native, strict_json
from latentloom.engine.jobs.job import Order
from latentloom.engine.jobs.needs import needs_of
from latentloom.engine.validation import Program


def order_for(
    program: Program, prompt: Mapping[str, Any] | None = None, extra: Mapping[str, Any] | None = None
) -> Order:
    documents = native.write(program.graph), prompt or comfy_api.write(program), program.outputs, extra or {}
    workflow, for_comfy, outputs, extra_data = map(strict_json.standard, documents)
    return Order(workflow, for_comfy, outputs, extra_data, needs_of(program).text())
