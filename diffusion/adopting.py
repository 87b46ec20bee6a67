"""Calling a library's layers in a way of our own."""

from typing import Any

from torch import nn


class Adopting(nn.Module):
    """Takes over another module's layers under their names, so that weights and patches still find them."""

    def __init__(self, original: nn.Module) -> None:
        super().__init__()
        for name, child in original.named_children():
            self.add_module(name, child)

    def __getattr__(self, name: str) -> Any:  # only to say that they may be of any type
        return super().__getattr__(name)
