"""The operations that only XLNet and ELMo need. Only the torch back end has them."""

from collections.abc import Sequence
from typing import Protocol

from nimbert.backends.ops import Ops, Tensor


class ExtraOps(Ops[Tensor], Protocol[Tensor]):
    def relative_attention(
        self,
        q: Tensor,
        k: Tensor,
        v: Tensor,
        name: str,
        *,
        dropout: float,
        order: tuple[Tensor, Tensor] | None,
    ) -> Tensor:
        """Transformer-XL's, which also scores how far away a key is, and whether it is in the same segment.

        `order` has each token's rank as a key, and the highest rank that it sees as a query.
        """

    def overwrite(self, x: Tensor, flags: Tensor, name: str) -> Tensor:
        """The flagged rows become the named vector."""

    def hold(self, x: Tensor, flags: Tensor) -> Tensor:
        """No gradient goes back through the flagged rows."""

    def spell(self, characters: Tensor, name: str, *, filters: int, highways: int, activation: str) -> Tensor:
        """A vector for each row of character ids: convolutions, maxima, highway layers, a projection."""

    def lstm(
        self, ahead: Tensor, back: Tensor, name: str, clips: tuple[float, float]
    ) -> tuple[Tensor, Tensor]:
        """An LSTM in each direction, from a state of zeros. Its cell and its projected output are clipped."""

    def add(self, x: Tensor, y: Tensor) -> Tensor:
        """Value by value."""

    def mix(self, layers: Sequence[Tensor], name: str) -> Tensor:
        """Their sum, with learnt weights that add up to 1, times a learnt gain."""
