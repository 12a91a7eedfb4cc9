"""Small tables, and what is read from them."""

import json

from nimbert.data import Columns, annotated, read_examples


def read(source, task=None, **asked):
    found, examples = annotated(read_examples(source, Columns(**asked), labelled=True, task=task))
    return found, [(example.input, example.label) for example in examples]


def lines(*rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def table(labels, separator=";"):
    return f"text{separator}label\n" + "".join(
        f"text number {i}{separator}{x}\n" for i, x in enumerate(labels)
    )
