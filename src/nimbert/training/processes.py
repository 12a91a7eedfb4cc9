"""The processes that train together under `torchrun`, or the one that trains alone."""

import atexit
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

import torch
import xxhash
from torch import Tensor, distributed

from nimbert.errors import NimbertError
from nimbert.text.batch import Indexes
from nimbert.training.launch import Launch

_PATIENCE = timedelta(days=1)  # the others wait while the leader tokenises a corpus


class Processes:
    """Every process must call these methods in the same order."""

    def __init__(self, launch: Launch, device: str = "cpu") -> None:
        self.count, self._rank, self.leads = launch.processes, launch.rank, launch.leads
        if self.count == 1:
            return
        if device == "cuda":
            if (gpus := torch.cuda.device_count()) < launch.on_this_machine:
                raise NimbertError(
                    f"{launch.on_this_machine} processes need a GPU each, and torch sees {gpus}: "
                    "start fewer, or pass --device cpu"
                )
            torch.cuda.set_device(launch.local_rank)
        if not distributed.is_initialized():
            distributed.init_process_group("gloo")
            atexit.register(distributed.destroy_process_group)
        # A group of our own, since the caller's may not carry tensors on the CPU.
        self._group: Any = distributed.new_group(
            backend="cpu:gloo,cuda:nccl" if device == "cuda" else "gloo", timeout=_PATIENCE
        )

    def share(self, examples: Indexes) -> Indexes:
        return examples[self._rank :: self.count]

    def sum(self, tensor: Tensor) -> Tensor:
        """Add up every process's tensor, in place."""
        if self.count > 1:
            with _together():
                distributed.all_reduce(tensor, group=self._group)
        return tensor

    def joined(self, items: list[Any]) -> list[Any]:
        """Every process's, end to end."""
        lists = [items] * self.count
        if self.count > 1:
            with _together():
                distributed.all_gather_object(lists, items, group=self._group)
        return [item for one in lists for item in one]

    def leaders(self, number: int) -> int:
        """The number that the leading process gives. The others wait for it."""
        return int(self.sum(torch.tensor(number if self.leads else 0)))

    def check_agreement(self, what: str, value: object) -> None:
        digest = xxhash.xxh3_64_intdigest(repr(value).encode()) >> 1
        if self.sum(torch.tensor(int(self.leaders(digest) != digest))):
            raise NimbertError(f"the processes do not see the same {what}")


@contextmanager
def _together() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        cause = str(error).partition("\n")[0][:200]
        raise NimbertError(f"the processes lost touch ({cause}): run the command again to resume") from error
