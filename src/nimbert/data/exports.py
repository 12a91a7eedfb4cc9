"""Nested JSON as flat rows: SQuAD's articles, and Label Studio's tasks."""

from collections.abc import Iterator, Mapping
from typing import Any

from nimbert.data.table import Record, Table, row_error


def is_squad(table: Table) -> bool:
    first = table.sample[0]
    return isinstance(first.get("paragraphs", first.get("qas")), list)


def squad_table(table: Table) -> Table:
    """Its rows are the questions, counted from 1."""

    def records() -> Iterator[Record]:
        number = 1
        try:
            for _, article in table.records:
                for paragraph in article.get("paragraphs", [article]):
                    for question in paragraph["qas"]:
                        cells = {key: question[key] for key in ("id",) if key in question}
                        cells |= {key: article[key] for key in ("title",) if key in article}
                        cells |= {"question": question["question"], "context": paragraph["context"]}
                        answers = [] if question.get("is_impossible") else question.get("answers")
                        yield number, cells | ({} if answers is None else {"answers": answers})
                        number += 1
        except (KeyError, TypeError, AttributeError) as error:
            problem = "SQuAD's layout needs paragraphs that have a context and qas, each with a question"
            raise row_error(table.name, number, problem) from error

    return Table(table.name, records())


def is_label_studio(table: Table) -> bool:
    first = table.sample[0]
    return isinstance(first.get("data"), Mapping) and isinstance(first.get("annotations"), list)


def label_studio_table(table: Table) -> Table:
    """Each task's data, with the spans or the choices of its last annotation."""

    def records() -> Iterator[Record]:
        for number, task in table.records:
            try:
                made = [one for one in task.get("annotations") or () if not one.get("was_cancelled")]
                values: list[Any] = [result.get("value", {}) for result in made[-1]["result"]] if made else []
                spans = [value for value in values if "start" in value] if made else None
                choices = [choice for value in values for choice in value.get("choices", ())]
                cells = {"id": task.get("id"), **task["data"], "entities": spans}
                yield number, cells | ({"label": choices} if choices and not spans else {})
            except (KeyError, TypeError, AttributeError) as error:
                raise row_error(
                    table.name, number, "this is not a task as Label Studio exports it"
                ) from error

    return Table(table.name, records())
