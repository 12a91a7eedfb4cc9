"""Running a model over a file or a table."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import tee
from pathlib import Path
from typing import Any, Literal

import numpy as np

from nimbert import atomic
from nimbert.api.columns import Column, asked_columns, text_of
from nimbert.api.judging import Answers, check_min_precision, save_threshold
from nimbert.api.loading import Name, opened
from nimbert.backends.ops import Floats
from nimbert.checkpoints.checkpoint import SETTINGS_FILE
from nimbert.data import Columns, Examples, Source, match_labels, read_examples, write_rows
from nimbert.errors import NimbertError, check_choice
from nimbert.metrics.classification import Evaluation
from nimbert.runtime.calibration import Precision
from nimbert.runtime.devices import Device
from nimbert.runtime.model import Model
from nimbert.text.windows import Long

Row = dict[str, Any]


def evaluate(
    model: Name | Model,
    data: Source,
    *,
    text: Column | Sequence[Column] | None = None,
    pair: Column | None = None,
    label: Column | None = None,
    sheet: str | None = None,
    min_precision: float | None = None,
    long: Long | None = None,
    precision: Precision = "auto",
    device: Device = "auto",
    threads: int | None = None,
) -> Evaluation:
    """Score a classifier on labelled rows. Labels are matched by name.

    `min_precision` saves, in the model's folder, the score below which its results are marked unsure.
    """
    check_min_precision(min_precision)
    model = opened(model, precision, threads, device)
    if min_precision is not None:
        if not Path(model.checkpoint.address).is_absolute():
            raise NimbertError(
                f"--min-precision is saved in a model's folder, and {model.checkpoint.name} is on the hub"
            )
        atomic.check_destination(Path(model.checkpoint.address, SETTINGS_FILE), overwrite=True)
    table = _read(model, data, asked_columns(text, pair, label), sheet, labelled=True)
    examples = list(table)
    answers = Answers.of(model, examples, match_labels(examples, model.labels, table.name), long)
    if min_precision is not None:
        save_threshold(model, answers, min_precision)
    return answers.evaluation(model.unsure_below)


def predict(
    model: Name | Model,
    data: Source,
    *,
    out: Name | None = None,
    text: Column | Sequence[Column] | None = None,
    pair: Column | None = None,
    sheet: str | None = None,
    all_scores: bool = False,
    long: Long | None = None,
    precision: Precision = "auto",
    device: Device = "auto",
    threads: int | None = None,
    overwrite: bool = False,
) -> list[Row] | None:
    """The input's rows, in order, each with its label and score.

    They are returned, or else streamed to `out`: a file, or "-" for JSON Lines on standard output.
    """
    model = opened(model, precision, threads, device)
    table = _read(model, data, asked_columns(text, pair), sheet, labelled=False)
    fields = (
        ["label", "score"] + ["unsure"] * (model.unsure_below is not None) + ["scores"] * bool(all_scores)
    )

    def rows() -> Iterator[Row]:
        ahead, behind = tee(table)
        results = model.predict_stream(map(text_of, ahead), all_scores=all_scores, long=long)
        names = {_free_name(field, table.headers): field for field in fields}
        for result, example in zip(results, behind, strict=True):
            if not names.keys().isdisjoint(example.cells):  # JSON Lines can bring a new key at any row
                names = {_free_name(name, example.cells): field for name, field in names.items()}
            yield example.cells | {name: getattr(result, field) for name, field in names.items()}

    if out is None:
        return list(rows())
    write_rows(rows(), None if out == "-" else Path(out).expanduser(), overwrite=overwrite)
    return None


def embed(
    model: Name | Model,
    data: Source,
    *,
    out: Name | None = None,
    text: Column | Sequence[Column] | None = None,
    sheet: str | None = None,
    pooling: Literal["mean", "cls", "max"] | None = None,
    normalize: bool | None = None,
    long: Long | None = None,
    precision: Precision = "auto",
    device: Device = "auto",
    threads: int | None = None,
    overwrite: bool = False,
) -> Floats:
    """A vector for each row, in order. With `out`, they are streamed to that .npy file and mapped from it."""
    check_choice("pooling", pooling or "mean", ["mean", "cls", "max"])
    if out is not None:
        out = Path(out).expanduser()
        if out.suffix.lower() != ".npy":
            raise NimbertError(f"{out}: vectors are written to a .npy file")
        atomic.check_destination(out, overwrite=overwrite)
    model = opened(model, precision, threads, device)
    remembered = None if model.reads_pairs else _remembered(model)
    table = read_examples(
        data, asked_columns(text, None), labelled=False, remembered=remembered, pairs=False, sheet=sheet
    )
    texts = map(text_of, table)
    if out is None:
        return model.embed(texts, pooling=pooling, normalize=normalize, long=long)
    _write_vectors(
        model.embed_stream(texts, pooling=pooling, normalize=normalize, long=long), model.width, Path(out)
    )
    return np.load(out, mmap_mode="r")  # type: ignore[no-any-return]


def _read(model: Model, data: Source, asked: Columns, sheet: str | None, *, labelled: bool) -> Examples:
    return read_examples(
        data,
        asked,
        labelled=labelled,
        remembered=_remembered(model),
        pairs=model.reads_pairs,
        known_labels=model.labels,
        sheet=sheet,
    )


def _remembered(model: Model) -> Columns | None:
    saved = model.checkpoint.settings.get("columns")
    return saved and asked_columns(*map(saved.get, ("text", "pair", "label")))


def _free_name(name: str, taken: Iterable[str]) -> str:
    """Spreadsheets and databases ignore the case of a header, so this does too."""
    folded = {header.casefold() for header in taken}
    while name in folded:
        name = f"predicted_{name}"
    return name


def _write_vectors(blocks: Iterable[Floats], width: int, path: Path) -> None:
    with atomic.new_file(path) as draft, draft.open("wb") as stream:

        def write_header(rows: int) -> None:  # NumPy pads it so that the count can grow in place
            np.lib.format.write_array_header_1_0(
                stream, {"descr": "<f4", "fortran_order": False, "shape": (rows, width)}
            )

        write_header(0)
        rows = sum(stream.write(block.data) // (4 * width) for block in blocks)
        stream.seek(0)
        write_header(rows)
