"""Drawing batches from pictures of several sizes."""

from collections.abc import Hashable, Sequence

import torch


class Buckets:
    def __init__(self, sizes: Sequence[Hashable]) -> None:
        self._sizes = sizes
        self._members: dict[Hashable, list[int]] = {}
        for index, size in enumerate(sizes):
            self._members.setdefault(size, []).append(index)

    def draw(self, count: int, generator: torch.Generator) -> list[int]:
        """Pictures of one size, each as likely as any other. They repeat only if their bucket is too small."""
        members = self._members[self._sizes[int(torch.randint(len(self._sizes), (), generator=generator))]]
        order = torch.randperm(len(members), generator=generator)[:count].tolist()
        return [members[order[place % len(order)]] for place in range(count)]
