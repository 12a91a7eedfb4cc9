"""Deleting the weightiest words, beside random ones: `python -m benchmarks.serving.explanations`."""

import random
from statistics import fmean

import nimbert
from benchmarks.workloads import DISTILBERT, WORKLOADS
from nimbert.text.words import replaced

SENTENCES, FEWEST_WORDS = 200, 8


def main() -> None:
    model, draw = nimbert.load(DISTILBERT), random.Random(0)
    texts = [text for text in WORKLOADS["distilbert"].texts("test") if len(text.split()) >= FEWEST_WORDS]
    found = [model.explain(text) for text in texts[:SENTENCES]]
    orders = {
        "weightiest": [sorted(one.words, key=lambda word: -word.weight) for one in found],
        "random": [draw.sample(one.words, len(one.words)) for one in found],
    }
    print("| Deleted | Fall in the label's probability | Labels that change |\n|---|--:|--:|")
    for count in (1, 3, 5):
        for name, order in orders.items():
            places = [sorted((word.start, word.end) for word in words[:count]) for words in order]
            shorter = [
                replaced(one.texts[0], dict.fromkeys(own, "")) for one, own in zip(found, places, strict=True)
            ]
            pairs = list(zip(found, model.predict(shorter, all_scores=True), strict=True))
            fall = fmean(before.score - after.scores[before.label] for before, after in pairs)
            print(f"| {count} {name} | {fall:.2f} | {fmean(a.label != b.label for a, b in pairs):.0%} |")


if __name__ == "__main__":
    main()
