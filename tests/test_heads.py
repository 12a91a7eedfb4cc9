"""Each kind of published head loads, and gives what transformers gives."""

import pickle

import numpy as np
import pytest
import torch
import transformers
from twins import PAIRS, TEXTS, assert_same, reference

import nimbert
from nimbert import NimbertError
from nimbert.runtime.on_torch import OnTorch

FAMILIES = ["bert", "distilbert", "roberta", "xlm-roberta", "ernie", "mpnet", "modernbert"]
TAGS = dict(enumerate(["O", "B-PER", "I-PER", "B-LOC", "I-LOC"]))
INFERENCE = dict(enumerate(["contradiction", "entailment", "neutral"]))
MASKED = ["the film was [MASK] good", "[MASK] cat and my [MASK]"]
QUESTIONS = [("the cat", "my dog is very bad and the film was good"), ("a film", "我的手机很慢")]
KINDS = {
    "multilabel": ({"problem_type": "multi_label_classification"}, TEXTS),
    "regress": ({"id2label": {0: "LABEL_0"}}, PAIRS),
    "tag": ({"head": "TokenClassification", "id2label": TAGS}, TEXTS),
    "answer": ({"head": "QuestionAnswering", "id2label": {0: "start", 1: "end"}}, QUESTIONS),
    "fill": ({"head": "MaskedLM"}, MASKED),
}


def exact(name, **options):
    return nimbert.load(name, precision="fp32", device="cpu", **options)


def raw(model, texts):
    (outputs,) = model.runner.outputs(model.runner.task(), texts)
    return outputs


@pytest.mark.parametrize("task", KINDS)
def test_the_task_comes_from_the_checkpoint_and_no_batch_changes_a_result(twin, task):
    changes, texts = KINDS[task]
    model = nimbert.load(twin(**changes), precision="int8", device="cpu")
    assert model.task == model.info().task == task
    together = model.predict(texts)
    assert together == [model.predict([text])[0] for text in texts]
    assert together == pickle.loads(pickle.dumps(model)).predict(texts[::-1])[::-1]
    assert model.predict([]) == []


@pytest.mark.parametrize("task", KINDS)
def test_the_torch_path_that_a_gpu_takes_agrees_with_the_engine(twin, task):
    changes, texts = KINDS[task]
    model = exact(twin(**changes))
    outputs, gpu = (
        raw(model, texts),
        OnTorch(model.checkpoint.config, model.runner.engine.weights, bf16=False, device="cpu"),
    )
    (theirs,) = gpu.outputs(model.runner.task(), [outputs.encoded])
    assert_same(*(x[:, 1] if task == "fill" else x for x in (outputs.values, theirs)))


def test_multilabel(twin):
    name = twin(**KINDS["multilabel"][0])
    model = exact(name)
    for result, out in zip(model.predict(TEXTS, all_scores=True), reference(name, TEXTS), strict=True):
        theirs = dict(zip(model.labels, out.logits[0].sigmoid().tolist(), strict=True))
        assert result.scores == pytest.approx(theirs, abs=1e-4)
        assert result.labels == sorted((k for k in theirs if theirs[k] >= 0.5), key=theirs.get, reverse=True)
    assert all(list(result.scores) == result.labels for result in model.predict(TEXTS))


@pytest.mark.parametrize("labels", [1, 2])
def test_a_cross_encoder_reranks(twin, labels):
    name = twin(id2label={i: f"LABEL_{i}" for i in range(labels)})
    logits = np.array([out.logits[0].numpy() for out in reference(name, [("my cat", t) for t in TEXTS[2:]])])
    theirs = logits[:, -1] - logits[:, :-1].sum(1)
    ranked = exact(name).rerank("my cat", iter(TEXTS[2:]), top_k=3)
    assert [(one.index, one.text) for one in ranked] == [(i, TEXTS[2 + i]) for i in np.argsort(-theirs)[:3]]
    assert_same(np.array([one.score for one in ranked]), np.sort(theirs)[::-1][:3])
    with pytest.raises(NimbertError, match="column of texts"):
        exact(name).rerank("my cat", {"first": "a dog"})
    with pytest.raises(NimbertError, match="no cross-encoder"):
        exact(twin(head="")).rerank("a", ["b"])


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("task", ["tag", "answer"])
def test_logits_for_each_token(twin, family, task):
    changes, texts = KINDS[task]
    name = twin(family, **changes)
    outs = reference(name, texts, f"AutoModelFor{changes['head']}")
    theirs = [
        out.logits[0] if task == "tag" else torch.cat([out.start_logits, out.end_logits]).T for out in outs
    ]
    outputs = raw(exact(name), texts)
    assert_same(outputs.values, torch.cat(theirs)[outputs.encoded.read_rows])


def test_entities_are_those_of_the_pipeline(twin):
    name, texts = twin(**KINDS["tag"][0]), [TEXTS[0], TEXTS[5], "my cats and dogs, badly"]
    pipeline = transformers.pipeline("token-classification", str(name), aggregation_strategy="first")
    for result, theirs in zip(exact(name).predict(texts), pipeline(texts), strict=True):
        assert [(e.start, e.end, e.label) for e in result.entities] == [
            (e["start"], e["end"], e["entity_group"]) for e in theirs
        ]
        assert [e.score for e in result.entities] == pytest.approx([e["score"] for e in theirs], abs=1e-4)


@pytest.mark.parametrize(
    ("family", "changes"), [*((family, {}) for family in FAMILIES), ("bert", {"tie_word_embeddings": False})]
)
def test_fill(twin, family, changes):
    name = twin(family, head="MaskedLM", **changes)
    pipeline = transformers.pipeline("fill-mask", str(name), top_k=3)
    for text, result in zip(MASKED, exact(name).predict(MASKED, top_k=3), strict=True):
        theirs = pipeline(text.replace("[MASK]", pipeline.tokenizer.mask_token))
        for ours, mask in zip(result.candidates, theirs if text.count("[") > 1 else [theirs], strict=True):
            assert [one.text for one in ours] == [one["token_str"].strip() for one in mask]
            assert [one.score for one in ours] == pytest.approx([one["score"] for one in mask], rel=1e-3)


def test_a_pretrained_model_does_not_pass_for_a_classifier(twin):
    with pytest.raises(NimbertError, match=r"row 2: there is no \[MASK\].*finetune"):
        nimbert.predict(twin(head="MaskedLM"), ["a [MASK]", "a film"])
    with pytest.raises(NimbertError, match="no head for the task tag"):
        nimbert.load(twin(), task="tag")


def test_next_sentence(twin):
    name = twin(head="PreTraining")
    theirs = [
        out.logits[0].softmax(0)[0] for out in reference(name, PAIRS, "AutoModelForNextSentencePrediction")
    ]
    assert_same(np.array([one.value for one in exact(name).predict(PAIRS, task="next-sentence")]), theirs)


@pytest.mark.parametrize("task", ["classify", "multilabel"])
def test_zero_shot(twin, task):
    name = twin(id2label=INFERENCE, label2id={label: i for i, label in INFERENCE.items()})
    labels, texts = ["cat", "bad film", "river"], TEXTS[2:4]
    theirs = transformers.pipeline("zero-shot-classification", str(name))(
        texts, labels, hypothesis_template="a {} .", multi_label=task == "multilabel"
    )
    ours = nimbert.predict(exact(name), texts, task=task, labels=labels, template="a {} .", all_scores=True)
    for row, expected in zip(ours, theirs, strict=True):
        assert list(row["scores"]) == expected["labels"]
        assert list(row["scores"].values()) == pytest.approx(expected["scores"], abs=1e-4)
    loaded = nimbert.load(name, task=task, precision="fp32")
    (streamed,) = loaded.predict_stream(texts[0], labels=labels, template="a {} .", all_scores=True)
    assert streamed.scores == ours[0]["scores"]
    with pytest.raises(NimbertError, match="must be a string"):
        loaded.predict(texts, labels=[1, 2])
    with pytest.raises(NimbertError, match="inference model"):
        exact(twin()).predict(texts, labels=labels)
