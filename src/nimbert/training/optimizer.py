"""AdamW with clipping, over the weights that torch holds and those that the int8 engine does."""

import math
from collections import defaultdict
from collections.abc import Collection, Mapping

import torch
from torch import Tensor
from torch.optim.adamw import adamw

from nimbert.backends.cpu.learning.adamw import Update
from nimbert.backends.cpu.learning.learner import Learner
from nimbert.training.processes import Processes
from nimbert.training.recipe import Recipe


class Optimizer:
    """Of the tables named in `sparse`, a step changes only the rows that it looked up."""

    def __init__(
        self,
        parameters: Mapping[str, Tensor],
        recipe: Recipe,
        processes: Processes,
        sparse: Collection[str] = (),
        engine: Learner | None = None,
    ) -> None:
        self._parameters, self._recipe, self._processes = parameters, recipe, processes
        self._sparse, self._engine = sparse, engine
        self._gradients: dict[str, Tensor] = {}
        self._rows: dict[str, Tensor] = {}
        self._moments = {name: weight.new_zeros(2, *weight.shape) for name, weight in parameters.items()}

    @property
    def weights(self) -> dict[str, Tensor]:
        held = self._engine.weights if self._engine else {}
        return {name: weight.detach() for name, weight in self._parameters.items()} | {
            name: torch.from_numpy(weight) for name, weight in held.items()
        }

    @property
    def state(self) -> dict[str, Tensor]:
        """All that the next steps depend on, as views. After writing to them, call `restored`."""
        state = {f"weights/{name}": weight for name, weight in self.weights.items()}
        state |= {f"moments/{name}": moments for name, moments in self._moments.items()}
        held = self._engine.state if self._engine else {}
        return state | {name: torch.from_numpy(array) for name, array in held.items()}

    def restored(self) -> None:
        if self._engine:
            self._engine.pack()

    def collect(self) -> float:
        """Take the gradients, add up those of all processes, and return their norm."""
        for name, weight in self._parameters.items():
            if name in self._sparse:
                self._rows[name], gradient = self._touched_rows(weight)
            else:
                gradient = torch.zeros_like(weight) if weight.grad is None else weight.grad
            self._gradients[name], weight.grad = self._processes.sum(gradient), None
        norm = torch.nn.utils.get_total_norm(self._gradients.values()).item()
        if self._engine:
            if self._processes.count > 1:
                vectors, matrices = map(torch.from_numpy, self._engine.all_gradients())
                self._processes.sum(vectors)
                self._processes.sum(matrices.view(torch.bfloat16))
            norm = math.hypot(norm, self._engine.gradient_norm())
        return float(norm)

    def update(self, step: int, rate: float, norm: float) -> None:
        """`rate` is the share of the full learning rate, and `norm` is what `collect` returned."""
        recipe = self._recipe
        excess = max(1.0, norm / recipe.max_gradient_norm)
        if self._engine:
            update = Update(step, rate * recipe.lr, recipe.betas, recipe.eps, recipe.weight_decay, 1 / excess)
            self._engine.update(update)
        self._update_tensors(step, rate, excess)

    @torch.no_grad()
    def _update_tensors(self, step: int, rate: float, excess: float) -> None:
        recipe, weights, moments = self._recipe, dict(self._parameters), dict(self._moments)
        for name, rows in self._rows.items():
            weights[name], moments[name] = (
                weights[name].index_select(0, rows),
                moments[name].index_select(1, rows),
            )

        groups = defaultdict(list)
        for name, weight in weights.items():
            groups[recipe.lr_of(name), recipe.decay_of(name, weight.ndim)].append(name)
        for (lr, decay), names in groups.items():
            numbers = weights[names[0]].new_tensor([excess, *[step - 1] * len(names)])  # it counts the step
            adamw(
                [weights[name] for name in names],
                [self._gradients.pop(name) for name in names],
                [moments[name][0] for name in names],
                [moments[name][1] for name in names],
                [],
                list(numbers[1:]),
                fused=True,
                grad_scale=numbers[0],
                amsgrad=False,
                beta1=recipe.betas[0],
                beta2=recipe.betas[1],
                lr=rate * lr,
                weight_decay=decay,
                eps=recipe.eps,
                maximize=False,
            )
        for name, rows in self._rows.items():
            self._parameters[name].index_copy_(0, rows, weights[name])
            self._moments[name].index_copy_(1, rows, moments[name])

    def _touched_rows(self, table: Tensor) -> tuple[Tensor, Tensor]:
        """The rows that any process looked up, and this one's gradient of them."""
        if table.grad is None:
            own, values = table.new_zeros(0, dtype=torch.int64), table.detach()[:0]
        else:
            own, values = table.grad._indices()[0], table.grad._values()
        counts = self._processes.sum(own.bincount(minlength=len(table)))
        rows = counts.nonzero().flatten()
        gradient = table.new_zeros(len(rows), table.shape[1])
        return rows, gradient.index_add_(0, torch.searchsorted(rows, own), values)
