"""Users' tables in, examples out; results back into files."""

from nimbert.data.annotations import annotated
from nimbert.data.examples import Example, Examples, read_examples
from nimbert.data.labels import match_labels, tidy_labels
from nimbert.data.output import write_rows
from nimbert.data.sources import Source
from nimbert.data.split import report_shared, split_dev
from nimbert.data.table import Columns

__all__ = [
    "Columns",
    "Example",
    "Examples",
    "Source",
    "annotated",
    "match_labels",
    "read_examples",
    "report_shared",
    "split_dev",
    "tidy_labels",
    "write_rows",
]
