"""A problem for each task that a tiny model can learn."""

import random

from twins import WORDS

FILLERS, THINGS = ["the", "was", "my", "and", "very"], ["cat", "dog", "apple", "stone", "river", "film"]
FAST = {"lr": 2e-3, "epochs": 8, "batch_size": 16, "dropout": 0.0, "patience": 8}


def row_for(task, draw):
    before, after = (" ".join(draw.choices(FILLERS, k=draw.randint(1, 4))) for _ in range(2))
    thing, other = draw.sample(THINGS, 2)
    text, start = f"{before} {thing} {after}", len(before) + 1
    if task == "multilabel":
        return {"text": f"{text} {other}", "tags": ";".join(sorted({thing, other} & {"cat", "dog", "film"}))}
    if task == "regress":
        return {"text": text, "price": 5000 + 100 * THINGS.index(thing) + draw.random()}
    if task == "tag":
        return {
            "text": text,
            "label": [[start, start + len(thing), "pet" if thing in THINGS[:2] else "thing"]],
        }
    if task == "answer":
        return {"question": "a card", "context": text, "answer": thing if thing in THINGS[:4] else ""}
    if task == "relate":
        return {"text": text.replace(thing, f"<e1>{thing}</e1>") + f" <e2>{after}</e2>", "label": thing}
    if task == "correct":
        right = "".join(draw.choices(["手机", "好吃", "我的"], k=5))
        return {"wrong": right.replace("机", "饭", 1), "right": right}
    pair = {
        "query": text,
        "positive": f"{after} {thing if task == 'embed' or draw.random() < 0.5 else other}",
    }
    if task == "embed":
        word = " ".join(draw.sample(WORDS[2:], 3))
        return {"query": f"{before} {word}", "positive": f"{word} {after}"}
    return pair | {"score": 5.0 * (thing in pair["positive"])}


def rows_for(task, count=320, seed=0):
    draw = random.Random(seed)
    return [row_for(task, draw) for _ in range(count)]
