"""What each recipe hides, and its loss and gradients against transformers'."""

import re
from collections import Counter
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
import torch
import transformers
from hypothesis import given, settings
from hypothesis import strategies as st
from pretraining import RECIPES, documents, feed_of
from twins import assert_same, cosines

from nimbert.models import xlnet
from nimbert.pretraining import cutting
from nimbert.pretraining.masking import SCORED
from nimbert.pretraining.objective import Pretraining, guesses
from nimbert.pretraining.pretexts import IS_RANDOM
from nimbert.pretraining.weights import initial_weights, write_pretrained
from nimbert.text.marks import mark_ids
from nimbert.training.hardware import Hardware
from nimbert.training.networks import network_for, with_dropout

NO_LABEL = -100


def network_of(feed, precision="fp32", dropout=0.0, spread=0.2, threads=1):
    draw, hardware = np.random.default_rng(0), Hardware("cpu", precision, threads)
    weights = {
        name: x + draw.normal(0, spread, x.shape).astype("f") for name, x in initial_weights(feed).items()
    }
    config = replace(with_dropout(feed.pretext.base.config, dropout, hardware), head_dropout=0.0)
    return network_for(feed.pretext, config, weights, hardware), weights


def loss_and_gradients(network, feed, size=4):
    objective = Pretraining(network, feed, size)
    examples, total = objective.examples(0), 0.0
    for weight in network.weights.values():
        weight.requires_grad_()
    if engine := getattr(network, "engine", None):
        network.recalibrate_if_due(0, objective.batch(0).windows)
    for term in objective.losses(examples, "a step"):
        (term / objective.count(examples)).backward()
        total += term.item() / objective.count(examples)
    found = {name: x.grad.to_dense().numpy() for name, x in network.weights.items() if x.grad is not None}
    if engine:
        norm, held = engine.gradient_norm(), dict(engine.gradients())
        assert norm == pytest.approx(
            np.linalg.norm(np.concatenate([x.ravel() for x in held.values()])), rel=0.01
        )
        found |= held
    return total, found


def labels_of(batch):
    """A target, or none, for each row."""
    picked, labels = batch.source, np.full(batch.rows, NO_LABEL)
    rows = batch.bounds[:-1].repeat(picked.lengths) + picked.arrays["places"]
    labels[rows[picked.arrays[SCORED]]] = picked.arrays["tokens"][picked.arrays[SCORED]]
    return labels


def padded(batch, values, filler=0):
    rows = torch.tensor(values).long().split(batch.lengths.tolist())
    return torch.nn.utils.rnn.pad_sequence(rows, batch_first=True, padding_value=filler)


def their_loss(model, recipe, batch):
    if recipe == "xlnet":
        return their_permutation_loss(model, batch)
    inputs = {
        "input_ids": padded(batch, batch.arrays["tokens"]),
        "attention_mask": padded(batch, np.ones(batch.rows)),
    }
    labels = padded(batch, labels_of(batch), NO_LABEL)
    if recipe == "gpt":
        return model(**inputs, labels=labels, shift_labels=labels).loss
    if recipe == "bert":
        inputs["next_sentence_label"] = torch.tensor(batch.arrays[IS_RANDOM][batch.bounds[:-1]]).long()
        inputs["token_type_ids"] = padded(batch, batch.arrays["types"])
    return model(**inputs, labels=labels).loss


def their_permutation_loss(model, batch):
    """With its own two streams, and its memory from a call on the text before."""
    total = 0
    for one in map(batch.take, zip(range(len(batch)))):
        arrays = {name: torch.tensor(x).long() for name, x in one.arrays.items()}
        memory, query = arrays[xlnet.IS_MEMORY].bool(), arrays[xlnet.IS_QUERY].bool()
        content, earlier = ~memory & ~query, arrays["tokens"][memory][None]
        mems = model.transformer(earlier, use_mems=True).mems if memory.any() else None
        ranks, places = arrays[xlnet.RANKS][content], arrays["positions"][query] - memory.sum()
        loss = model(
            arrays["tokens"][content][None],
            token_type_ids=arrays["types"][content][None],
            perm_mask=((ranks[None] >= ranks[:, None]) & (ranks[None] > 1)).float()[None],
            target_mapping=torch.eye(len(ranks))[places][None],
            labels=arrays["tokens"][content][places][None],
            mems=mems,
        ).loss
        total = total + loss * len(places)
    return total / batch.arrays[xlnet.IS_QUERY].sum()


@pytest.mark.parametrize("recipe", RECIPES[:5])
def test_losses_and_gradients_equal_transformers(tmp_path, recipe):
    feed = feed_of(recipe)
    network, weights = network_of(feed)
    loss, gradients = loss_and_gradients(network, feed)
    for name, tensors in (("model", weights), ("gradients", gradients)):
        (tmp_path / name).mkdir()
        write_pretrained(tmp_path / name, feed.pretext, tensors)
    kind = getattr(transformers, feed.pretext.base.family.architecture + feed.pretext.architecture)
    (model, loading), ours = (
        kind.from_pretrained(tmp_path / "model", output_loading_info=True),
        kind.from_pretrained(tmp_path / "gradients"),
    )
    assert not loading["missing_keys"] and not loading["unexpected_keys"]
    theirs = their_loss(model, recipe, feed.examples(0, 4).windows)
    theirs.backward()
    assert loss == pytest.approx(theirs.item(), rel=1e-5)
    assert_same(
        torch.cat([x.detach().ravel() for x in ours.parameters()]).numpy(),
        torch.cat([x.grad.ravel() for x in model.parameters()]).numpy(),
    )


@pytest.mark.parametrize(("recipe", "threads"), [("bert", 1), ("bert", 3), ("ernie", 1), ("gpt", 2)])
def test_int8_gradients_follow_fp32_with_dropout_on(recipe, threads):
    feed = feed_of(recipe)
    (rough_loss, rough), (loss, exact) = (
        loss_and_gradients(network_of(feed, precision, 0.1, 0.05, threads)[0], feed, 40)
        for precision in ("int8", "fp32")
    )
    assert rough_loss == pytest.approx(loss, rel=0.01)
    assert rough.keys() == exact.keys()
    for name in (name for name in exact if not name.endswith("key.bias")):
        assert cosines(rough[name].ravel(), exact[name].ravel()) > 0.99, name
        assert np.linalg.norm(rough[name]) == pytest.approx(np.linalg.norm(exact[name]), rel=0.04), name


@pytest.mark.parametrize("recipe", ["xlnet", "gpt", "elmo"])
def test_no_target_can_see_itself(recipe):
    """Another word in the text leaves the guess at that word as it was, and changes others."""
    feed = feed_of(recipe)
    network, _ = network_of(feed)
    network.weights.update({name: x.double() for name, x in network.weights.items()})

    def guessed(tokens):
        batch = replace(feed, store={**feed.store, "tokens": tokens}).examples(0, 1).windows.take([0])
        (found,) = guesses(network, feed.pretext, batch)
        targets = batch.source.arrays["tokens"][batch.source.arrays[SCORED]]
        return targets, found.surprises[:, 1:].reshape(len(targets), -1)  # these do not depend on the target

    tokens, words = feed.store["tokens"], np.flatnonzero(feed.pretext.is_word)
    (targets, before), checked, moved = guessed(tokens), 0, 0
    for place in np.flatnonzero(feed.pretext.is_word[tokens[:33]]):
        other = tokens.copy()
        other[place] = words[-1] if tokens[place] != words[-1] else words[-2]
        changed, after = guessed(other)
        assert torch.allclose(after[changed != targets], before[changed != targets], rtol=0, atol=1e-5)
        checked, moved = checked + (changed != targets).sum(), moved + ((after - before).abs().max() > 1e-3)
    assert checked == feed.pretext.is_word[targets].sum() > 3
    assert moved > 20


def test_masks_come_at_berts_rates():
    feed = feed_of("bert", length=128)
    batch, mask = feed.examples(0, 3000).windows, mark_ids(feed.pretext.base.tokenizer.backend)["mask"]
    labels, tokens = labels_of(batch), batch.arrays["tokens"]
    chosen, words = labels != NO_LABEL, feed.pretext.is_word
    assert chosen.sum() / (batch.rows - 3 * len(batch)) == pytest.approx(0.15, abs=0.003)
    assert np.mean(tokens[chosen] == mask) == pytest.approx(0.8, abs=0.01)
    assert np.mean(tokens[chosen] == labels[chosen]) == pytest.approx(0.1, abs=0.01)
    assert words[labels[chosen]].all() and (words[tokens[chosen]] | (tokens[chosen] == mask)).all()
    assert mask not in tokens[~chosen] and batch.lengths.max() <= 128
    assert batch.arrays[IS_RANDOM][batch.bounds[:-1]].mean() == pytest.approx(0.5, abs=0.03)


def test_pairs_follow_or_come_from_another_document_and_are_cut_at_sentences():
    store, random = feed_of("bert").store, np.random.default_rng(0)
    pairs = [cutting.pair_at(store, place, 29, random) for place in range(len(store["tokens"]))]
    for first, second, is_random in pairs:
        owners = store["ends"].searchsorted([first.start, first.stop, second.start, second.stop], "right")
        assert owners[0] == owners[1] and owners[2] == owners[3]
        assert (owners[1] != owners[2]) if is_random else (first.stop == second.start)
        assert first.start in store["sentences"]
    assert np.isin([pair.first.stop for pair in pairs], store["sentences"]).mean() > 0.9


def test_roberta_has_full_sequences_and_fresh_masks():
    feed = feed_of("roberta")
    first, second = (
        feed.examples(turn * len(feed), len(feed)).windows for turn in (0, 30 * len(feed))
    )  # cut alike
    assert np.mean(first.lengths == 32) > 0.95
    assert np.mean((labels_of(first) != NO_LABEL) == (labels_of(second) != NO_LABEL)) < 0.85


@settings(max_examples=40)
@given(st.lists(st.integers(1, 30), min_size=1, max_size=9), st.integers(2, 12))
def test_a_pass_within_documents_has_every_token_once(lengths, room):
    ends = np.cumsum(np.add(lengths, 1))
    pieces = [
        one
        for at in cutting.within_documents({"ends": ends}, np.arange(0, ends[-1], room), room)
        for one in at
    ]
    assert [i for one in pieces for i in range(one.start, one.stop)] == sorted(
        {*range(ends[-1])} - {*ends - 1}
    )
    assert all(0 < one.stop - one.start <= room for one in pieces)


@pytest.mark.parametrize(
    ("recipe", "unit", "units"),
    [
        ("bert", "words", {"unbelievable", "北京", "天安门", "new", "york", "heart", "attack"}),
        ("roberta", "words", {"unbelievable", "北京", "天安门", "new", "york"}),
        ("ernie", "phrases", {"unbelievable", "北京", "天安门", "newyork", "heartattack"}),
    ],
)
def test_units_are_masked_whole(recipe, unit, units):
    text = "an unbelievable heart attack in New York, 我爱北京天安门。 then some more of the text goes on"
    feed = feed_of(recipe, (text, *documents(3)), 128, unit, ("Heart Attack",) * (unit == "phrases"), 300)
    tokens, backend = feed.store["tokens"][: feed.store["ends"][0] - 1], feed.pretext.base.tokenizer.backend
    cuts = [*np.flatnonzero(tokens >= 0), len(tokens)]
    spelt = (backend.decode(np.where(tokens < 0, ~tokens, tokens)[a:b].tolist()) for a, b in pairwise(cuts))
    assert units <= {re.sub(r"\s", "", one).lower() for one in spelt}

    batch, joined, _ = feed.pretext._pieces(feed.store, [[slice(0, len(tokens))]] * 500)
    chosen = labels_of(feed.pretext._masked(batch, joined, np.random.default_rng(0))) != NO_LABEL
    assert np.array_equal(chosen[joined], np.roll(chosen, 1)[joined])
    assert chosen.sum() / (500 * len(tokens)) == pytest.approx(0.15, abs=0.03)


def test_a_pass_visits_every_place_once():
    feed = feed_of("gpt")
    batch = feed.examples(0, len(feed)).windows
    assert Counter(labels_of(batch).tolist()) == Counter(feed.store["tokens"][1:].tolist())
