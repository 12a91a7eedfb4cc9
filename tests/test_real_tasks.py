"""Published models of each kind, against transformers."""

import re

import numpy as np
import pytest
import transformers
from support import ROOT, load_published
from twins import assert_same, reference

NER, RANKER = "dslim/bert-base-NER", "cross-encoder/ms-marco-MiniLM-L6-v2"
INFERENCE, SQUAD = "cross-encoder/nli-MiniLM2-L6-H768", "distilbert/distilbert-base-cased-distilled-squad"
CONTEXT = "Parcels 😀 leave our warehouse in Derby every morning. Zoë Müller of Royal Mail collects them."


def test_reranking():
    documents = ["We ship daily.", "Refunds take five days.", CONTEXT]
    ranked = load_published(RANKER, precision="fp32").rerank("refund time", documents)
    theirs = [out.logits.item() for out in reference(RANKER, [("refund time", text) for text in documents])]
    assert ranked[0].text == documents[1]
    assert_same(np.array([one.score for one in sorted(ranked, key=lambda one: one.index)]), theirs)


@pytest.mark.slow
def test_entities():
    ours = load_published(NER, precision="fp32").predict(CONTEXT).entities
    theirs = transformers.pipeline("token-classification", NER, aggregation_strategy="first")(CONTEXT)
    assert [(e.start, e.end, e.label) for e in ours] == [
        (e["start"], e["end"], e["entity_group"]) for e in theirs
    ]
    assert [e.text for e in ours[-3:]] == ["Derby", "Zoë Müller", "Royal Mail"]


@pytest.mark.slow
@pytest.mark.parametrize(("name", "declines"), [(SQUAD, False), ("deepset/roberta-base-squad2", True)])
def test_answers(name, declines):
    model = load_published(name, precision="fp32")
    far = "The weather was mild that week. " * 200 + CONTEXT
    found, none = model.predict([("Where is the warehouse?", far), ("What does delivery cost?", CONTEXT)])
    assert found.text == far[found.start : found.end]
    assert found.text.endswith("Derby")
    assert (none.text is None) == declines


@pytest.mark.slow
@pytest.mark.parametrize("name", ["google-bert/bert-base-uncased", "FacebookAI/roberta-base"])
def test_fill(name):
    (ours,) = load_published(name, precision="fp32").predict("Paris is the [MASK] of France.").candidates
    pipeline = transformers.pipeline("fill-mask", name)
    theirs = pipeline(f"Paris is the {pipeline.tokenizer.mask_token} of France.")
    assert {one.text: one.score for one in ours} == pytest.approx(
        {one["token_str"].strip(): one["score"] for one in theirs}, abs=1e-4
    )


@pytest.mark.slow
def test_zero_shot():
    labels = ["billing", "delivery", "sport"]
    ours = load_published(INFERENCE, precision="fp32").predict(CONTEXT, labels=labels, all_scores=True)
    theirs = transformers.pipeline("zero-shot-classification", INFERENCE)(CONTEXT, labels)
    assert ours.scores == pytest.approx(dict(zip(theirs["labels"], theirs["scores"], strict=True)), abs=1e-4)


@pytest.mark.slow
def test_the_python_examples_in_the_docs(capsys):
    load_published(RANKER)
    for code in re.findall(
        r"```python\n(.*?)```", (ROOT / "docs/tasks.md").read_text(encoding="utf-8"), re.DOTALL
    ):
        exec(code, {})
    assert re.fullmatch(r"Derby\n.*capital.*\n0\.9.*\n.*Refunds.*\nbilling\n", capsys.readouterr().out)
