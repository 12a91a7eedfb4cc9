"""An explanation as JSON, and as a page."""

import base64
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from nimbert import atomic, pages
from nimbert.api.loading import opened
from nimbert.checkpoints.folders import Name
from nimbert.errors import NimbertError
from nimbert.runtime.calibration import Precision
from nimbert.runtime.devices import Device
from nimbert.runtime.explaining import Explanation
from nimbert.runtime.model import Model


def explain(
    model: Name | Model,
    text: str,
    *,
    pair: str | None = None,
    label: str | None = None,
    out: Name | None = None,
    precision: Precision = "auto",
    device: Device = "auto",
    threads: int | None = None,
    overwrite: bool = False,
) -> Explanation:
    """How much each word adds to the result, and what the attention heads look at. `out` is an HTML file."""
    if out is not None:
        out = Path(out).expanduser()
        if out.suffix.lower() not in (".html", ".htm"):
            raise NimbertError(f"{out}: an explanation is written to an .html file")
        atomic.check_destination(out, overwrite=overwrite)
    found = opened(model, precision, threads, device).explain(
        text if pair is None else (text, pair), label=label
    )
    if out is not None:
        with atomic.new_file(Path(out)) as draft:
            draft.write_text(pages.page("explanation", as_json(found)), encoding="utf-8")
    return found


def as_json(found: Explanation) -> dict[str, Any]:
    """Attention takes a byte for each probability. Its root keeps the small ones apart."""
    maps = None
    if found.attention is not None:
        levels = np.rint(255 * np.sqrt(found.attention)).astype(np.uint8)
        maps = {"shape": levels.shape, "bytes": base64.b64encode(levels.tobytes()).decode()}
    plain = {name: getattr(found, name) for name in ("texts", "label", "score", "tokens")}
    return plain | {"words": list(map(asdict, found.words)), "attention": maps}
