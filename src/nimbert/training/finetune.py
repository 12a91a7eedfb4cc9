"""Fine-tuning a classifier: from a checkpoint and labelled tokens to new weights."""

import logging
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
import torch

from nimbert.backends.ops import Floats
from nimbert.checkpoints.checkpoint import Checkpoint
from nimbert.metrics.classification import Evaluation, evaluate_labels
from nimbert.models.encoder import encoder_shapes
from nimbert.tasks.classify import Classify
from nimbert.text.batch import Batch, Encoded
from nimbert.training.loop import Validation, train
from nimbert.training.network import Network
from nimbert.training.recipe import Choices, plan
from nimbert.training.supervised import Supervised

log = logging.getLogger("nimbert")
_TOKEN_TABLE = "embeddings.tokens.weight"
_INITIAL_DEVIATION = 0.02


@dataclass(frozen=True)
class Tuned:
    weights: dict[str, Floats]
    record: dict[str, Any]  # how it was trained, to save with it


def finetune(
    base: Checkpoint,
    task: Classify,
    texts: Encoded,
    targets: Sequence[int],
    dev_rows: int,
    choices: Choices,
    threads: int,
) -> Tuned:
    """The last `dev_rows` of the texts choose the best epoch, and are not trained on."""
    config, train_rows = base.config, len(texts) - dev_rows
    if choices.dropout is not None:
        config = replace(
            config, dropout=choices.dropout, attention_dropout=choices.dropout, head_dropout=choices.dropout
        )
    recipe = plan(choices, config, rows=train_rows, classes=len(task.labels))
    log.info(
        f"Training on {train_rows:,} rows for {recipe.epochs} epochs, in batches of {recipe.batch_size} "
        f"at learning rate {recipe.lr:.2g}; {dev_rows:,} rows choose the best epoch"
    )

    # A token that is not in the data gets no gradient, so the optimiser need not carry its row.
    weights = _initial_weights(base, task, choices.seed)
    used, renumbered = np.unique(texts.windows.arrays["tokens"], return_inverse=True)
    texts = Encoded(Batch(texts.windows.bounds, {**texts.windows.arrays, "tokens": renumbered}), texts.bounds)
    tensors = {
        name: torch.tensor(value[used] if name == _TOKEN_TABLE else value) for name, value in weights.items()
    }
    trained = task.head_shapes(config) if choices.freeze else tensors
    parameters = {name: tensors[name].requires_grad_() for name in trained}

    labels = torch.tensor(targets)
    counts = labels[:train_rows].bincount(minlength=len(task.labels)).clamp(min=1)
    importance = (train_rows / len(counts) / counts)[labels] if choices.balance else torch.ones(len(labels))

    def objective(rows: range) -> Supervised:
        network, part = Network(task, config, tensors), slice(rows.start, rows.stop)
        return Supervised(
            network, task.loss, texts.take(rows), labels[part], importance[part], frozen=choices.freeze
        )

    scores: list[Evaluation] = []

    def validate() -> Validation:
        logits, loss = dev.predict()
        scores.append(evaluate_labels(dev.targets.tolist(), logits.argmax(1).tolist(), task.labels))
        return Validation((scores[-1].macro_f1, -loss), f"dev loss {loss:.3f}, {_summary(scores[-1])}")

    threads_before = torch.get_num_threads()
    torch.set_num_threads(threads)
    try:
        if dev_rows:
            dev = objective(range(train_rows, len(texts)))
        epoch = train(parameters, objective(range(train_rows)), recipe, validate if dev_rows else None)
    finally:
        torch.set_num_threads(threads_before)

    table = weights[_TOKEN_TABLE].copy()
    weights = {name: tensor.detach().numpy() for name, tensor in tensors.items()}
    table[used] = weights[_TOKEN_TABLE]
    record = asdict(choices) | asdict(recipe) | {"rows": train_rows, "best_epoch": epoch}
    if scores:
        best = scores[epoch - 1]
        log.info(
            "Kept epoch %d: %s; the commonest label alone gets %.1f%%",
            epoch,
            _summary(best),
            100 * best.majority_baseline,
        )
        record["dev"] = {"rows": best.rows, "accuracy": best.accuracy, "macro_f1": best.macro_f1}
    return Tuned(weights | {_TOKEN_TABLE: table}, record)


def _initial_weights(base: Checkpoint, task: Classify, seed: int) -> dict[str, Floats]:
    """The encoder's, and as much of the checkpoint's head as still means the same."""
    head = task.head_shapes(base.config)
    same_labels = Classify.of(base) == task
    kept = {
        name: shape for name, shape in head.items() if base.has(name) and (same_labels or "hidden" in name)
    }
    random = np.random.default_rng(seed)
    fresh = {
        name: random.normal(0, _INITIAL_DEVIATION if len(shape) == 2 else 0, shape).astype(np.float32)
        for name, shape in head.items()
    }
    return fresh | base.weights(encoder_shapes(base.config) | kept)


def _summary(scores: Evaluation) -> str:
    return f"accuracy {scores.accuracy:.1%}, macro-F1 {scores.macro_f1:.1%}"
