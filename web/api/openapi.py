"""Routes that describe themselves, and the OpenAPI document that they add up to."""

import inspect
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from http import HTTPStatus
from importlib.metadata import version
from itertools import chain
from typing import Any

from aiohttp import web
from aiohttp.typedefs import Handler
from pydantic import BaseModel
from pydantic.json_schema import models_json_schema

from latentloom.web.api.models import ErrorEnvelope

Model = type[BaseModel]
Content = tuple[Model | str, ...]  # each a model for JSON, or a media type
SCHEMAS = "#/components/schemas/"


@dataclass(frozen=True)
class Operation:
    method: str
    path: str
    handler: Handler
    replies: Mapping[int, Content]
    body: Content
    query: Model | None
    headers: tuple[str, ...]


@dataclass
class Routes:
    operations: list[Operation] = field(default_factory=list)

    def add(
        self,
        route: str,
        replies: Mapping[int, Content],
        body: Content = (),
        query: Model | None = None,
        headers: tuple[str, ...] = (),
    ) -> Callable[[Handler], Handler]:
        def register(handler: Handler) -> Handler:
            method, path = route.split()
            self.operations.append(Operation(method, path, handler, replies, body, query, headers))
            return handler

        return register

    def __iter__(self) -> Iterator[web.RouteDef]:
        return (web.route(operation.method, operation.path, operation.handler) for operation in self.operations)

    def document(self) -> dict[str, Any]:
        paths: dict[str, Any] = {}
        models: set[Model] = {ErrorEnvelope}
        for operation in self.operations:
            paths.setdefault(operation.path, {})[operation.method.lower()] = _describe(operation)
            mentioned = chain(operation.body, [operation.query], *operation.replies.values())
            models |= {model for model in mentioned if isinstance(model, type)}
        _, schemas = models_json_schema([(model, "validation") for model in models], ref_template=SCHEMAS + "{model}")
        return {
            "openapi": "3.1.0",
            "info": {"title": "Latentloom", "version": version("latentloom")},
            "paths": paths,
            "security": [{}, {"token": []}],
            "components": {
                "schemas": schemas["$defs"],
                "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
            },
        }


def _describe(operation: Operation) -> dict[str, Any]:
    text = {"type": "string"}
    query = operation.query.model_json_schema(ref_template=SCHEMAS + "{model}")["properties"] if operation.query else {}
    parameters = [
        *(
            {"name": name, "in": "path", "required": True, "schema": text}
            for name in re.findall(r"{(\w+)}", operation.path)
        ),
        *({"name": name, "in": "query", "schema": schema} for name, schema in query.items()),
        *({"name": name, "in": "header", "schema": text} for name in operation.headers),
    ]
    responses = {
        str(status): {"description": HTTPStatus(status).phrase, "content": _content(*kinds)}
        for status, kinds in operation.replies.items()
    }
    described: dict[str, Any] = {
        "operationId": operation.handler.__name__,
        "description": inspect.getdoc(operation.handler),
        "parameters": parameters,
        "responses": responses | {"default": {"description": "A refusal", "content": _content(ErrorEnvelope)}},
    }
    if operation.body:
        described["requestBody"] = {"required": True, "content": _content(*operation.body)}
    return described


def _content(*kinds: Model | str) -> dict[str, Any]:
    return dict(
        (kind, {}) if isinstance(kind, str) else ("application/json", {"schema": {"$ref": SCHEMAS + kind.__name__}})
        for kind in kinds
    )
