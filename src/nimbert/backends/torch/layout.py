"""Between packed rows and the padded batches that some of torch's operations need."""

from functools import cached_property

import torch
from torch import Tensor

from nimbert.text.batch import Indexes, bounds_of


class Layout:
    """Where each sequence lies among the packed rows. It is worked out on the CPU, so a GPU never waits."""

    def __init__(self, lengths: Indexes, device: torch.device) -> None:
        self._lengths, self._device = torch.from_numpy(lengths), device
        self.longest = int(lengths.max())
        self.lengths = self._lengths.to(device, non_blocking=True)
        self.bounds = torch.from_numpy(bounds_of(lengths)).int().to(device, non_blocking=True)

    @cached_property
    def pooled(self) -> Layout:
        return Layout(torch.ones_like(self._lengths).numpy(), self._device)

    @cached_property
    def present(self) -> Tensor:
        """(sequences, longest): which places of a padded batch hold a row."""
        return torch.arange(self.longest, device=self._device) < self.lengths[:, None]

    @cached_property
    def _places(self) -> Tensor:
        present = torch.arange(self.longest) < self._lengths[:, None]
        return present.flatten().nonzero().flatten().to(self._device, non_blocking=True)

    @cached_property
    def mirror(self) -> Tensor:
        """The order of rows that turns every sequence round."""
        ends = self._lengths.cumsum(0)
        sums = (2 * ends - self._lengths - 1).repeat_interleave(self._lengths)
        return (sums - torch.arange(len(sums))).to(self._device, non_blocking=True)

    def pad(self, rows: Tensor, filler: float = 0) -> Tensor:
        """(rows, width) to (sequences, longest, width)."""
        blank = rows.new_full((len(self.lengths) * self.longest, rows.shape[1]), filler)
        return blank.index_copy_(0, self._places, rows).view(-1, self.longest, rows.shape[1])

    def unpad(self, padded: Tensor) -> Tensor:
        return padded.flatten(0, 1).index_select(0, self._places)
