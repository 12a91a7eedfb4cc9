"""The processes that train together under `torchrun`, or the one that trains alone."""

import atexit
from collections.abc import Iterator
from contextlib import contextmanager

import torch
import xxhash
from torch import Tensor, distributed

from nimbert.errors import NimbertError
from nimbert.text.batch import Indexes
from nimbert.training.launch import Launch


class Processes:
    """Every process must call these methods in the same order."""

    def __init__(self, launch: Launch, device: str = "cpu") -> None:
        self.count, self._rank, self.leads = launch.processes, launch.rank, launch.leads
        if device == "cuda" and self.count > 1:
            torch.cuda.set_device(launch.local_rank)
        if self.count > 1 and not distributed.is_initialized():
            distributed.init_process_group("cpu:gloo,cuda:nccl" if device == "cuda" else "gloo")
            atexit.register(distributed.destroy_process_group)

    def share(self, examples: Indexes) -> Indexes:
        return examples[self._rank :: self.count]

    def sum(self, tensor: Tensor) -> Tensor:
        """Add up every process's tensor, in place."""
        if self.count > 1:
            with _together():
                distributed.all_reduce(tensor)
        return tensor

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
        raise NimbertError(
            "another process has stopped or cannot be reached: run the same command again to resume"
        ) from error
