"""One model's answers on XQuAD, from nimbert and from transformers: `python -m benchmarks.tasks.parity`."""

import torch
import transformers
from torchmetrics.functional.text import squad

import nimbert
from benchmarks.tasks.accuracy import SQUAD
from benchmarks.workloads import DATA


def their_answers(rows: list[dict]) -> list[str]:
    """As its example script decodes: windows of 384 tokens, a stride of 128, answers of up to 30."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(SQUAD)
    model = transformers.AutoModelForQuestionAnswering.from_pretrained(SQUAD)
    settings = {
        "truncation": "only_second",
        "max_length": 384,
        "stride": 128,
        "return_overflowing_tokens": True,
    }
    answers = []
    for row in rows:
        spans = []
        for window in tokenizer(row["question"], row["context"], **settings).encodings:
            with torch.no_grad():
                out = model(torch.tensor([window.ids]))
            inside = torch.tensor([side == 1 for side in window.sequence_ids])
            allowed = (inside[:, None] & inside).triu().tril(29)
            totals = (out.start_logits.T + out.end_logits).masked_fill(~allowed, -torch.inf)
            first, last = divmod(int(totals.argmax()), len(totals))
            spans.append(
                (float(totals.max()), row["context"][window.offsets[first][0] : window.offsets[last][1]])
            )
        answers.append(max(spans)[1])
    return answers


def main() -> None:
    rows = nimbert.predict(SQUAD, DATA / "xquad/xquad.en.json")
    truth = [{"id": row["id"], "answers": {"text": [one["text"] for one in row["answers"]]}} for row in rows]
    print("| Run by | F1 | Exact match |\n|---|--:|--:|")
    for name, answers in (
        ("nimbert", [row["text"] or "" for row in rows]),
        ("transformers", their_answers(rows)),
    ):
        given = [{"id": row["id"], "prediction_text": text} for row, text in zip(rows, answers, strict=True)]
        scores = squad(given, truth)
        print(f"| {name} | {scores['f1']:.2f} | {scores['exact_match']:.2f} |", flush=True)


if __name__ == "__main__":
    main()
