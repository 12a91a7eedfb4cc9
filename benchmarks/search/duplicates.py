"""`dedupe` on labelled pairs: `python -m benchmarks.search.duplicates [--split dev] [--thresholds T...]`."""

import argparse

import nimbert
from benchmarks.search.sets import MODELS, pairs


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--split", choices=["dev", "test"], default="test")
    parser.add_argument("--thresholds", nargs="+", type=float, default=[None])
    chosen = parser.parse_args()
    for name, model in (("mrpc", "minilm"), ("mrpc", "e5"), ("afqmc", "multilingual")):
        labelled = pairs(name, chosen.split)
        texts = [text for *sides, _ in labelled for text in sides]
        for threshold in chosen.thresholds:
            groups = [
                row["group"] for row in nimbert.dedupe(MODELS[model], {"text": texts}, threshold=threshold)
            ]
            joined = [
                same for (*_, same), a, b in zip(labelled, groups[::2], groups[1::2], strict=True) if a == b
            ]
            matches = sum(same for *_, same in labelled)
            print(
                f"- {name} by {model}: precision {sum(joined) / max(1, len(joined)):.1%}, "
                f"recall {sum(joined) / matches:.1%}; {matches / len(labelled):.1%} of the pairs match",
                flush=True,
            )


if __name__ == "__main__":
    main()
