"""Google BERT's TFRecord files."""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

from nimbert import atomic
from nimbert.data.files import MAX_LINE, file_errors, open_bytes
from nimbert.data.table import Columns, Record, Table, row_error
from nimbert.errors import require

Features = Mapping[str, Sequence[Any]]


def is_named_so(source: object) -> bool:
    """As in `train.tf_record` or `wiki.tfrecord-00001`."""
    suffixes = Path(source).suffixes if isinstance(source, str | os.PathLike) else []
    telling = [
        suffix.lower().replace("_", "") for suffix in suffixes if not re.fullmatch(r"\.gz|[.\d]+", suffix)
    ]
    return bool(telling) and telling[-1].startswith(".tfrecord")


def read_records(path: Path, needed: Sequence[str], vocabulary: int) -> Iterator[tuple[int, Features]]:
    """Each record's number and features. Its `input_ids` and `segment_ids` come without their padding."""
    require("tfrecord", extra="train", purpose="reading TFRecord files")
    from google.protobuf.message import DecodeError
    from tfrecord import example_pb2

    for row, content in enumerate(_checked(path), 1):
        try:
            found = example_pb2.Example.FromString(content).features.feature
        except DecodeError as error:
            raise row_error(str(path), row, "the record is no Example") from error
        if missing := [
            name for name in ("input_ids", "input_mask", "segment_ids", *needed) if name not in found
        ]:
            raise row_error(str(path), row, f"it has no {missing[0]}, only {', '.join(sorted(found))}")
        features = {
            name: list(one.float_list.value if name.endswith("weights") else one.int64_list.value)
            for name, one in found.items()
        }
        if empty := [name for name in needed if not features[name]]:
            raise row_error(str(path), row, f"its {empty[0]} is empty, or of another type")
        length = sum(features["input_mask"])
        features |= {name: features[name][:length] for name in ("input_ids", "segment_ids")}
        if not 0 < len(features["input_ids"]) == len(features["segment_ids"]):
            raise row_error(str(path), row, "its tokens and segments are empty, or do not line up")
        if not all(
            0 <= token < vocabulary for token in features["input_ids"] + features.get("masked_lm_ids", [])
        ):
            raise row_error(
                str(path), row, f"it was made with another vocabulary than this one of {vocabulary:,}"
            )
        yield row, features


def _checked(path: Path) -> Iterator[bytes]:
    """The library's own reader skips the checksums."""
    from tfrecord import TFRecordWriter

    row = 0
    with file_errors(), open_bytes(path, str(path)) as stream:
        while header := stream.read(8):
            row, size = row + 1, int.from_bytes(header, "little")
            sound = stream.read(4) == TFRecordWriter.masked_crc(header) and size <= MAX_LINE
            if not sound or TFRecordWriter.masked_crc(content := stream.read(size)) != stream.read(4):
                raise row_error(str(path), row, "the record is damaged or cut short")
            yield content


def write_records(path: Path, records: Iterable[Features]) -> int:
    """Return how many there were."""
    from tfrecord import TFRecordWriter

    count = 0
    with atomic.new_file(path) as draft, closing(TFRecordWriter(str(draft))) as writer:
        for features in records:
            writer.write(
                {name: (x, "float" if isinstance(x[0], float) else "int") for name, x in features.items()}
            )
            count += 1
    return count


def classification_table(path: Path, vocabulary: int, spell: Callable[[list[int]], str]) -> Table:
    """The texts that its ids spell, and the number of each label."""

    def rows() -> Iterator[Record]:
        for row, features in read_records(path, ["label_ids"], vocabulary):
            if features.get("is_real_example", [1])[0]:
                ids, middle = list(features["input_ids"]), list(features["segment_ids"]).count(0)
                pair = {"pair": spell(ids[middle:-1])} if middle < len(ids) else {}
                yield row, {"text": spell(ids[1 : middle - 1]), **pair, "label": features["label_ids"][0]}

    table = Table(str(path), rows())
    table.layout = "classify", Columns(("text",), "pair" if "pair" in table.columns else None, "label")
    return table
