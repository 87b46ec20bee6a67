"""The bodies of requests and replies. The OpenAPI document is made from these."""

from datetime import datetime
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field

from latentloom.engine.jobs.job import State
from latentloom.web.bodies import Few

Value = str | bool | int | float
Values = Annotated[list[Value], Field(fail_fast=True)]

EXAMPLE = {
    "latentloom": 1,
    "inputs": {"colour": "blank.color"},
    "nodes": {"blank": {"type": "EmptyImage"}, "save": {"type": "SaveImage", "inputs": {"images": {"from": "blank"}}}},
}


class Request(BaseModel, extra="forbid"):
    pass


class Submission(Request):
    workflow: dict[str, Any] = Field(
        description="A workflow in our format, or in ComfyUI's API or editor format.", examples=[EXAMPLE]
    )
    inputs: Annotated[dict[str, Value], Few] = Field({}, description="Values by named input, or by NODE.INPUT.")


class SweepSubmission(Submission):
    sweep: Annotated[dict[str, str | Values], Few] = Field(
        {}, description='Each input\'s values, or text such as "4,7" or "1..4".', examples=[{"colour": "1..2"}]
    )
    rows: Annotated[list[Any] | None, Few] = Field(
        default=None, description="Objects of inputs. Each is run with every combination."
    )


class ConvertQuery(Request):
    to: Literal["native", "api", "comfy"] = "native"


class Move(Request):
    position: Annotated[int, Field(ge=0, strict=True, description="How many jobs stay ahead of it; 0 makes it next.")]


class PageQuery(Request):
    status: State | None = None
    limit: Annotated[int, Field(ge=1, le=500)] = 50
    cursor: Annotated[int, Field(ge=0, lt=2**63, description="The last page's next_cursor.")] = 2**63 - 1


class Problem(BaseModel):
    code: str
    message: str
    node: str | None
    node_type: str | None
    input: str | None


class Error(BaseModel):
    code: str
    message: str
    problems: list[Problem] = []


class ErrorEnvelope(BaseModel):
    error: Error


class Verdict(BaseModel):
    valid: bool
    problems: list[Problem]
    notices: list[Problem] = Field([], description="What was left out, or found elsewhere.")


class Progress(BaseModel):
    value: float = Field(description="From 0 to 1, with every node that runs counted alike.")
    nodes_done: int
    nodes_total: int
    current_node: str | None
    current_node_class: str | None
    step: int | None
    steps: int | None


class Output(BaseModel):
    node_id: str
    output: str | None = Field(description="Its name among the workflow's named outputs.")
    name: str
    type: Literal["image", "latent", "text", "file"]
    content_type: str
    url: str
    data_base64: str | None = Field(
        default=None, description="The file itself, in the first 256 MB of POST /v1/run's reply."
    )


class NodeReport(BaseModel):
    class_type: str
    status: Literal["cached", "ran", "running", "stopped", "not_run"]
    seconds: float | None
    losses: list[tuple[int, float]] = Field([], description="A training node's steps and their losses, thinned out.")


class JobError(BaseModel):
    code: Literal["invalid_workflow", "node_failed", "worker_lost"]
    message: str
    node_id: str | None
    class_type: str | None


class JobUrls(BaseModel):
    self: str
    events: str
    cancel: str


class Job(BaseModel):
    id: str
    status: State
    created_at: datetime
    started_at: datetime | None
    completed_at: datetime | None
    queue_position: int | None
    hindrance: str | None = Field(description="Why a queued job waits, if not just for its turn.")
    progress: Progress | None
    outputs: list[Output]
    nodes: dict[str, NodeReport]
    error: JobError | None
    notices: list[str]
    sweep: str | None
    urls: JobUrls


class Axis(BaseModel):
    name: str
    values: list[Value]


class SweepCell(BaseModel):
    values: dict[str, Value]
    job: Job | None
    error: str | None = Field(description="Why its row was refused.")


class SweepUrls(BaseModel):
    self: str
    grid: str
    cancel: str


class Sweep(BaseModel):
    id: str
    axes: list[Axis]
    cells: list[SweepCell] = Field(description="The last axis varies fastest.")
    is_finished: bool
    urls: SweepUrls


class Page(BaseModel):
    jobs: list[Job]
    next_cursor: int | None


class Queue(BaseModel):
    paused: bool
    running: list[str]
    queued: list[str] = Field(description="Job ids, in order. With several workers, one may pass a few others.")


class Worker(BaseModel):
    name: str
    jobs: list[str] = Field(description="Two while the first one's files are being written.")


class Workers(BaseModel):
    workers: list[Worker]


class Health(BaseModel):
    healthy: bool
    workers: int
