"""A vector for each row of a file or a table."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Literal

import numpy as np

from nimbert import atomic
from nimbert.api.cluster import on_ray
from nimbert.api.columns import Column, asked_columns
from nimbert.api.loading import opened
from nimbert.api.reading import remembered_columns
from nimbert.backends.ops import Floats
from nimbert.checkpoints.folders import Name
from nimbert.data import Columns, Examples, Source, read_examples
from nimbert.errors import NimbertError, check_choice
from nimbert.runtime.calibration import Precision
from nimbert.runtime.devices import Device
from nimbert.runtime.model import Model
from nimbert.tasks.embed import Embed, stacked
from nimbert.text.windows import Long


def embed(
    model: Name | Model,
    data: Source,
    *,
    out: Name | None = None,
    text: Column | Sequence[Column] | None = None,
    sheet: str | None = None,
    pooling: Literal["mean", "cls", "max"] | None = None,
    normalize: bool | None = None,
    prompt: str | None = None,
    dimensions: int | None = None,
    long: Long | None = None,
    precision: Precision = "auto",
    device: Device = "auto",
    threads: int | None = None,
    ray: str | None = None,
    overwrite: bool = False,
) -> Floats:
    """A vector for each row, in order. With `out`, they are streamed to that .npy file and mapped from it.

    With `ray`, the address of a cluster, `data` is a folder of files, whose rows follow one another.
    """
    check_choice("pooling", pooling or "mean", ["mean", "cls", "max"])
    if out is not None:
        out = Path(out).expanduser()
        if out.suffix.lower() != ".npy":
            raise NimbertError(f"{out}: vectors are written to a .npy file")
        atomic.check_destination(out, overwrite=overwrite)
    model = opened(model, precision, 1 if ray and threads is None else threads, device)
    task, asked = (
        Embed.of(model.checkpoint, pooling, normalize, prompt, dimensions),
        asked_columns(text, None),
    )

    def vectors(model: Model, data: Source) -> Iterator[Floats]:
        table = texts_to_embed(model, data, asked, sheet)
        return model.runner.vectors(task, (example.input for example in table), long)

    blocks = (block for _, block in on_ray(ray, model, data, vectors)) if ray else vectors(model, data)
    if out is None:
        return stacked(list(blocks), task.width(model.checkpoint.config))
    _write_vectors(blocks, task.width(model.checkpoint.config), Path(out))
    return np.load(out, mmap_mode="r")  # type: ignore[no-any-return]


def texts_to_embed(model: Model, data: Source, asked: Columns, sheet: str | None) -> Examples:
    remembered = None if model.checkpoint.settings.get("pairs") else remembered_columns(model)
    return read_examples(
        data, asked, labelled=False, remembered=remembered, pairs=False, sheet=sheet, task=Embed.name
    )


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
