"""What `torchrun` has told this process about its place among the others."""

import os
from dataclasses import dataclass


@dataclass(frozen=True)
class Launch:
    processes: int = 1
    rank: int = 0
    on_this_machine: int = 1
    local_rank: int = 0

    @classmethod
    def current(cls) -> Launch:
        if "TORCHELASTIC_RUN_ID" not in os.environ:
            return cls()
        return cls(
            *(int(os.environ[name]) for name in ("WORLD_SIZE", "RANK", "LOCAL_WORLD_SIZE", "LOCAL_RANK"))
        )

    @property
    def leads(self) -> bool:
        """The leading process is the only one that writes or speaks."""
        return self.rank == 0
