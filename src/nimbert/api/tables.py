"""Running a model over a file or a table."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import batched, tee
from pathlib import Path
from typing import Any, Unpack

from nimbert import atomic
from nimbert.api.cluster import on_ray
from nimbert.api.columns import Column, asked_columns, column_names, with_targets
from nimbert.api.judging import Answers, check_min_precision, save_threshold, usable
from nimbert.api.loading import opened
from nimbert.api.reading import from_records, read_for
from nimbert.api.rows import Joined, Row, beside, delivered, plain
from nimbert.checkpoints.checkpoint import SETTINGS_FILE
from nimbert.checkpoints.folders import Name
from nimbert.data import Examples, Source, annotated
from nimbert.errors import NimbertError
from nimbert.generation.settings import Decoding
from nimbert.metrics.writing import require_metrics
from nimbert.runtime.calibration import Precision
from nimbert.runtime.devices import Device
from nimbert.runtime.model import Model
from nimbert.tasks.classify import Classify
from nimbert.tasks.correct import Correct
from nimbert.tasks.task import Detail, Task, Trainable
from nimbert.tasks.write import Rewrite
from nimbert.text.windows import Long

_ROWS_IN_A_PART = 4096


def evaluate(
    model: Name | Model,
    data: Source,
    *,
    targets: Source | None = None,
    task: str | None = None,
    labels: Sequence[str] | None = None,
    template: str | None = None,
    text: Column | Sequence[Column] | None = None,
    pair: Column | None = None,
    label: Column | Sequence[Column] | None = None,
    sheet: str | None = None,
    min_precision: float | None = None,
    beams: int | None = None,
    max_new_tokens: int | None = None,
    prefix: str | None = None,
    long: Long | None = None,
    precision: Precision = "auto",
    device: Device = "auto",
    threads: int | None = None,
) -> Any:
    """The task's `Scores` on labelled rows. Labels are matched by name.

    `min_precision` saves, in the model's folder, the score below which its results are marked unsure.
    """
    from nimbert.api.pretraining import is_pretrained, score_corpus  # which would slow every predict's start

    check_min_precision(min_precision)
    model = opened(model, precision, threads, device)
    for_labels = task, labels, template, label, pair, targets, min_precision, beams, max_new_tokens, prefix
    if all(option is None for option in for_labels) and is_pretrained(model):
        return score_corpus(model, data, column_names(text), sheet)
    chosen, data = model.runner.task(task, labels, template), from_records(data, model.checkpoint.address)
    if not isinstance(chosen, Trainable):
        raise NimbertError(
            f"{model.checkpoint.name} has no head for labels; finetune can give it one, "
            "or --task embed or --task correct scores it as it is"
        )
    if min_precision is not None:
        if not isinstance(chosen, Classify) or labels is not None:
            raise NimbertError("--min-precision is for a model that was trained to classify or relate")
        if not Path(model.checkpoint.address).is_absolute():
            raise NimbertError(
                f"--min-precision is saved in a model's folder, and {model.checkpoint.name} is on the hub"
            )
        atomic.check_destination(Path(model.checkpoint.address, SETTINGS_FILE), overwrite=True)
    decoding = Decoding(beams=beams, max_new_tokens=max_new_tokens, prefix=prefix)
    if any(decoding.values()) and not isinstance(chosen, Rewrite):
        raise NimbertError(
            f"--beams, --max-new-tokens and --prefix are for seq2seq, and the task is {chosen.name}"
        )
    if isinstance(chosen, Rewrite):
        require_metrics()
    asked = asked_columns(text, pair, label)
    table = read_for(
        model, chosen, with_targets(data, targets, chosen.name, asked, sheet), asked, sheet, labelled=True
    )
    if isinstance(chosen, Correct) and table.columns.label is None:
        raise NimbertError(
            f"{table.name} needs a column of right texts beside the wrong ones: name it with --label"
        )
    answers = Answers.of(model, chosen, annotated(table)[1], table.name, long, decoding)
    if min_precision is not None:
        save_threshold(model, answers, min_precision)
    return answers.evaluation(model.runner.detail(chosen).unsure_below)


def predict(
    model: Name | Model,
    data: Source,
    *,
    out: Name | None = None,
    task: str | None = None,
    labels: Sequence[str] | None = None,
    template: str | None = None,
    text: Column | Sequence[Column] | None = None,
    pair: Column | None = None,
    sheet: str | None = None,
    all_scores: bool = False,
    top_k: int | None = None,
    long: Long | None = None,
    precision: Precision = "auto",
    device: Device = "auto",
    threads: int | None = None,
    ray: str | None = None,
    overwrite: bool = False,
) -> list[Row] | None:
    """The input's rows, in order, each with the fields of its result.

    They are returned, or else streamed to `out`: a file, or "-" for JSON Lines on standard output.
    With `ray`, the address of a cluster, `data` is a folder of files, and each row also names its own.
    """
    model = opened(model, precision, 1 if ray and threads is None else threads, device)

    def rows(model: Model, data: Source) -> Iterator[Joined]:
        chosen = model.runner.task(task, labels, template)
        detail = model.runner.detail(chosen, all_scores, top_k)
        data = from_records(data, model.checkpoint.address)
        table = read_for(model, chosen, data, asked_columns(text, pair), sheet, labelled=False)
        return _with_results(model, chosen, table, detail, long)

    if not ray:
        return delivered(beside(rows(model, data)), out, overwrite)
    parts = on_ray(ray, model, data, lambda *given: batched(rows(*given), _ROWS_IN_A_PART, strict=False))
    return delivered(beside(_of_many_files(parts)), out, overwrite)


def generate(
    model: Name | Model,
    data: Source,
    *,
    out: Name | None = None,
    stream: bool = False,
    text: Column | Sequence[Column] | None = None,
    sheet: str | None = None,
    long: Long | None = None,
    precision: Precision = "auto",
    threads: int | None = None,
    overwrite: bool = False,
    **decoding: Unpack[Decoding],
) -> list[Row] | None:
    """`predict` for a model that writes, with the options of `Model.generate`.

    With `stream`, only the texts are printed, as they are written.
    """
    if stream and out not in (None, "-"):
        raise NimbertError("--stream prints the texts: leave out --out")
    model = opened(model, precision, threads, "cpu")
    task, writer = model.runner.writing, model.runner.writer(decoding, long)
    table = read_for(model, task, data, asked_columns(text, None), sheet, labelled=False)
    if not stream:
        return delivered(
            beside(_with_results(model, task, table, Detail(decoding=decoding), long)), out, overwrite
        )
    for prompt in usable(table, table.name, writer.problem):
        for piece in writer.stream(str(prompt)):
            print(piece, end="", flush=True)
        print()
    return None


def _with_results(
    model: Model, task: Task, table: Examples, detail: Detail, long: Long | None
) -> Iterator[Joined]:
    fields, (ahead, behind) = task.fields(detail, pairs=table.columns.pair is not None), tee(table)
    texts = usable(ahead, table.name, model.runner.problem(task, detail, long))
    for result, example in zip(model.runner.results(task, texts, detail, long), behind, strict=True):
        yield example.cells, {field: plain(getattr(result, field)) for field in fields}, table.headers


def _of_many_files(parts: Iterable[tuple[str, Iterable[Joined]]]) -> Iterator[Joined]:
    """The fields are named by the first file, so a later one's column could be mixed with results."""
    first: set[str] | None = None
    for file, part in parts:
        for cells, fields, headers in part:
            first, fields["file"] = first or set(headers), file
            if clash := (fields.keys() & headers) - first:
                raise NimbertError(f"{file} has a column {min(clash)!r} that the first file lacks: rename it")
            yield cells, fields, headers
