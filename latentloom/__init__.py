"""Latentloom: a node-graph workflow engine for Stable Diffusion."""

from latentloom.building import Workflow
from latentloom.engine.errors import Cancelled, InvalidWorkflow, LatentloomError, NodeFailed
from latentloom.session import Session, run, sweep
from latentloom.settings import Settings

__all__ = [
    "Cancelled",
    "InvalidWorkflow",
    "LatentloomError",
    "NodeFailed",
    "Session",
    "Settings",
    "Workflow",
    "run",
    "sweep",
]
