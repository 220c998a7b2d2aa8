"""One rank's part of a vocabulary that is split over a process group, and what the ranks exchange."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
import torch.distributed

from softly import _core
from softly._ops.losses import MERGE_STATES


class Shard(NamedTuple):
    """It has the classes from `start` on, of `size` in all."""

    start: int
    size: int
    group: Any

    def ranks(self) -> int:
        return int(torch.distributed.get_world_size(self.group))

    def merged(self, state: Any) -> Any:
        """The rows' states over all shards. Each rank merges them in one order, so all get the same bits."""
        states = state.new_empty((self.ranks(), *state.shape))
        torch.distributed.all_gather_into_tensor(states.view(-1), state.view(-1), group=self.group)
        return _core.run(MERGE_STATES, {"states": states})[0]

    def add_up(self, sums: Any) -> None:
        torch.distributed.all_reduce(sums, group=self.group)

    def largest(self, numbers: Sequence[int], device: Any) -> list[int]:
        """Each number's maximum over the ranks."""
        shared = torch.tensor(numbers, dtype=torch.int64, device=device)
        torch.distributed.all_reduce(shared, torch.distributed.ReduceOp.MAX, group=self.group)
        return list(shared.tolist())
