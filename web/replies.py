"""Errors as replies, in the shape of whichever API was asked."""

import errno
from collections.abc import Mapping
from dataclasses import asdict

from aiohttp import web
from aiohttp.typedefs import Handler
from pydantic import ValidationError

from latentloom.engine.errors import BadValue, InvalidWorkflow, Problem
from latentloom.engine.jobs.job import Refused
from latentloom.web.comfy import shapes

OWN_APIS = ("/v1/", "/studio/")
STATUSES = {"not_found": 404, "conflict": 409, "queue_full": 429, "storage_full": 507}
CODES = {400: "invalid_request", 401: "unauthorized", 403: "forbidden", 404: "not_found", 413: "too_large"}
# Windows gives EINVAL for a character that it forbids, and macOS EILSEQ.
BAD_NAMES = (errno.EEXIST, errno.EISDIR, errno.ENOTDIR, errno.ENAMETOOLONG, errno.EINVAL, errno.EILSEQ)


@web.middleware
async def errors_as_json(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        return await handler(request)
    except InvalidWorkflow as error:
        return _reply(request, 400, "invalid_workflow", str(error), error.problems)
    except Refused as error:
        return _reply(request, STATUSES[error.code], error.code, str(error))
    except ValidationError as error:
        faults = (
            f"{'.'.join(map(str, fault['loc'])) or 'the request'}: {fault['msg']}" for fault in error.errors()[:10]
        )
        return _reply(request, 400, "invalid_request", "; ".join(faults))
    except (BadValue, ValueError) as error:
        return _reply(request, 400, "invalid_request", str(error))
    except web.RequestPayloadError:
        return _reply(request, 400, "invalid_request", "the body is not encoded as its headers say")
    except web.HTTPError as error:
        headers = {name: error.headers[name] for name in ("Allow", "WWW-Authenticate") if name in error.headers}
        return _reply(request, error.status, CODES.get(error.status, "invalid_request"), str(error.text), (), headers)
    except ConnectionError:  # nobody will hear this, but it keeps a traceback out of the log
        return _reply(request, 400, "invalid_request", "the client hung up")
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            return _reply(request, 507, "storage_full", "the server's disk is full")
        if isinstance(error, PermissionError):  # also what Windows says of replacing a file that is open
            return _reply(request, 409, "conflict", "that file is in use, or the server may not touch it")
        if error.errno in BAD_NAMES:
            return _reply(request, 400, "invalid_request", f"that name cannot be used: {error.strerror}")
        raise


def _reply(
    request: web.Request,
    status: int,
    code: str,
    message: str,
    problems: tuple[Problem, ...] = (),
    headers: Mapping[str, str] | None = None,
) -> web.Response:
    if request.path.startswith(OWN_APIS):
        document = {"error": {"code": code, "message": message, "problems": [*map(asdict, problems)]}}
    else:
        document = shapes.refusal(code, message, problems)
    return web.json_response(document, status=status, headers=headers)
