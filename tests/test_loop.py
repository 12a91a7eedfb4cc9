"""The loop and its optimiser, on objectives small enough to reason about."""

import numpy as np
import pytest
import torch
from torch.nn import functional

from nimbert.training.history import Validation
from nimbert.training.launch import Launch
from nimbert.training.loop import Course, Loop
from nimbert.training.optimizer import Optimizer
from nimbert.training.processes import Processes
from nimbert.training.recipe import Recipe
from nimbert.training.run import Run

ALONE = Processes(Launch())


def recipe(**changes):
    return Recipe(
        **{"epochs": 3, "batch_size": 2, "lr": 0.1, "head_lr": 0.1, "seed": 0, "patience": 3, **changes}
    )


@pytest.mark.parametrize(
    ("ranks", "patience", "epochs_run", "best"),
    [([2, 9, 5], 3, 3, 2), ([2, 9, 5, 9, 10, 11], 2, 4, 2), ([2, 1, 3, 1, 4], 2, 5, 5)],
)
def test_the_best_epoch_is_kept_and_a_stalled_run_stops(tmp_path, ranks, patience, epochs_run, best):
    value, seen = torch.zeros(1, requires_grad=True), []

    class Climb:
        def count(self, examples):
            return len(examples)

        def losses(self, examples, stream):
            yield -value.sum()

    def validate():
        seen.append(value.item())
        return Validation([ranks[len(seen) - 1]], {}, "")

    plan = recipe(epochs=len(ranks), patience=patience)
    run = Run(tmp_path / "out", ALONE, contents={}, settings={}, machine={}, save_every=0)
    with run.held(restart=False):
        history = Loop(
            Climb(), Optimizer({"value": value}, plan, ALONE), plan, Course.of_epochs(4, plan), run, validate
        ).train(None)
    assert (history.epochs, history.best_epoch) == (epochs_run, best)
    assert value.item() == seen[best - 1]
    assert seen == sorted(set(seen))
    assert not list(tmp_path.iterdir())


def test_the_optimiser_is_torchs_adamw_with_clipping():
    torch.manual_seed(0)
    ours = torch.randn(4, 3, requires_grad=True)
    theirs = ours.detach().clone().requires_grad_()
    optimizer, reference = (
        Optimizer({"w": ours}, recipe(), ALONE),
        torch.optim.AdamW([theirs], 0.05, weight_decay=0.01),
    )
    for step, size in enumerate([0.01, 5, 0.1, 30], 1):
        ours.grad = torch.randn(4, 3) * size
        theirs.grad = ours.grad.clone()
        norm = optimizer.collect()
        optimizer.update(step, 0.5, norm)
        assert norm == pytest.approx(torch.nn.utils.clip_grad_norm_([theirs], 1).item())
        reference.step()
    torch.testing.assert_close(ours, theirs)


def test_only_the_rows_that_a_step_looked_up_change():
    table = torch.ones(5, 2, requires_grad=True)
    optimizer = Optimizer({"embeddings.table": table}, recipe(), ALONE, sparse=["embeddings.table"])
    for step, (ids, norm) in enumerate([([1, 3, 3], np.sqrt(10)), ([3, 4], 2)], 1):
        before = table.detach().clone()
        functional.embedding(torch.tensor(ids), table, sparse=True).sum().backward()
        assert optimizer.collect() == pytest.approx(norm)
        optimizer.update(step, 1, norm)
        assert (table != before).any(1).nonzero().flatten().tolist() == sorted(set(ids))
