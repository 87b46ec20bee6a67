"""AdamW, and Muon (Jordan et al. 2024), which needs about half as many steps to train a network from scratch."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from latentloom.diffusion.training.values import TrainingPlan

MOMENTUM = 0.95
NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)
ITERATIONS = 5
ADAM_STEP_SIZE = 0.2  # the RMS of a typical AdamW update (Liu et al. 2025), so that one learning rate suits both
NARROWEST_MATRIX = 16


def optimizer_for(parameters: Mapping[str, Tensor], plan: TrainingPlan) -> torch.optim.Optimizer:
    def is_hidden_matrix(name: str, tensor: Tensor) -> bool:
        is_table = "embeddings." in name
        return (
            plan.optimizer == "muon" and not is_table and tensor.ndim > 1 and min(tensor.shape[:2]) >= NARROWEST_MATRIX
        )

    matrices = [tensor for name, tensor in parameters.items() if is_hidden_matrix(name, tensor)]
    others = [tensor for name, tensor in parameters.items() if not is_hidden_matrix(name, tensor)]
    groups: list[dict[str, Any]] = [{"params": others}, {"params": matrices, "is_muon": True}]
    return MuonAndAdamW(groups, plan.learning_rate, weight_decay=0.01, fused=True)


class MuonAndAdamW(torch.optim.AdamW):
    """torch's Muon takes no convolutions and always computes in bfloat16, which most processors only emulate."""

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        # The gradient scaler sets this after an overflow. On MPS, torch 2.11 would take the step all the same.
        if getattr(self, "found_inf", 0):
            return
        for group in (group for group in self.param_groups if group.get("is_muon")):
            for weight in (weight for weight in group["params"] if weight.grad is not None):
                momentum = self.state[weight].setdefault("momentum", torch.zeros_like(weight))
                self.state[weight].setdefault("step", torch.tensor(0.0))  # which AdamW's loading expects
                update = weight.grad.lerp(momentum.lerp_(weight.grad, 1 - MOMENTUM), MOMENTUM).flatten(1)
                size = group["lr"] * ADAM_STEP_SIZE * max(update.shape) ** 0.5
                weight.sub_(orthogonalised(update).reshape(weight.shape), alpha=size)
                weight.grad = None  # so that AdamW passes over it
        super().step()


def orthogonalised(matrix: Tensor) -> Tensor:
    """Its singular values brought near to 1."""
    if len(matrix) > matrix.shape[1]:
        return orthogonalised(matrix.T).T
    (a, b, c), x = NEWTON_SCHULZ, matrix / (matrix.norm() + 1e-12)
    for _ in range(ITERATIONS):
        gram = x @ x.T
        x = torch.addmm(x, torch.addmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x
