"""Old and odd folders load with the same answers; broken ones are refused in one line."""

import json
import os
import shutil
from itertools import product

import numpy as np
import pytest
import torch
import transformers
from safetensors.torch import load_file
from support import ROOT
from twins import PAIRS, TEXTS, VOCABULARY, assert_same, edit_json, edit_weights, reference_scores, scores

import nimbert
from nimbert import NimbertError


@pytest.fixture
def folder(twin, tmp_path):
    return shutil.copytree(twin(), tmp_path / "model")


def answers(folder):
    return scores(nimbert.load(folder, precision="fp32"), TEXTS + PAIRS)


def to_vocab_txt(folder, vocabulary=VOCABULARY):
    for name in ("tokenizer.json", "tokenizer_config.json"):
        (folder / name).unlink()
    (folder / "vocab.txt").write_text("\n".join(vocabulary) + "\n", encoding="utf-8")


def to_pickle(folder, **extra):
    torch.save(load_file(folder / "model.safetensors") | extra, folder / "pytorch_model.bin")
    (folder / "model.safetensors").unlink()


@pytest.mark.parametrize(
    "rename",
    [
        lambda name: name.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta"),
        lambda name: name.removeprefix("bert."),
    ],
    ids=["gamma and beta", "no prefix"],
)
def test_old_weight_names(twin, folder, rename):
    edit_weights(folder, lambda weights: {rename(name): weight for name, weight in weights.items()})
    assert np.array_equal(answers(folder), answers(twin()))


def test_the_original_layout(twin, folder):
    config = json.loads((folder / "config.json").read_text())
    del config["model_type"], config["layer_norm_eps"]
    (folder / "bert_config.json").write_text(json.dumps(config))
    (folder / "config.json").unlink()
    to_vocab_txt(folder)
    to_pickle(folder, position_ids=torch.arange(5))
    assert np.array_equal(answers(folder), answers(twin()))


def test_roberta_with_only_vocabulary_and_merges(twin, tmp_path):
    shutil.copytree(twin("roberta"), tmp_path, dirs_exist_ok=True)
    nimbert.load(tmp_path).checkpoint.tokenizer.backend.model.save(str(tmp_path))
    (tmp_path / "tokenizer.json").unlink()
    assert np.array_equal(answers(tmp_path), answers(twin("roberta")))


def test_a_stated_prefix_space_is_added_unless_the_model_was_trained_without(twin, tmp_path):
    shutil.copytree(twin("roberta"), tmp_path, dirs_exist_ok=True)
    edit_json(tmp_path / "tokenizer_config.json", add_prefix_space=True)
    assert_same(answers(tmp_path), reference_scores(tmp_path, TEXTS + PAIRS))
    (tmp_path / "nimbert.json").write_text('{"training": {}}')
    assert np.array_equal(answers(tmp_path), answers(twin("roberta")))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_sharded_half_precision(twin, tmp_path, dtype):
    model = transformers.AutoModelForSequenceClassification.from_pretrained(twin())
    model.to(dtype).save_pretrained(tmp_path, max_shard_size="50KB")
    transformers.AutoTokenizer.from_pretrained(twin()).save_pretrained(tmp_path)
    assert len(list(tmp_path.glob("model-*.safetensors"))) > 2
    assert_same(answers(tmp_path), reference_scores(tmp_path, TEXTS + PAIRS))


def test_the_family_comes_from_the_files_not_the_name(twin, tmp_path):
    folder = shutil.copytree(twin(), tmp_path / "chinese-roberta-wwm-ext")
    to_vocab_txt(folder)
    assert nimbert.info(folder, precision="fp32").model.family == "bert"
    assert np.array_equal(answers(folder), answers(twin()))


def test_a_tokenizer_does_not_bring_its_own_padding_or_truncation(twin, folder):
    backend = nimbert.load(folder).checkpoint.tokenizer.backend
    backend.enable_padding(length=8)
    backend.enable_truncation(8)
    backend.save(str(folder / "tokenizer.json"))
    assert np.array_equal(answers(folder), answers(twin()))


def test_a_checkpoint_keeps_its_own_letter_case(folder):
    edit_json(folder / "tokenizer_config.json", do_lower_case=False)
    assert nimbert.load(folder).inspect("Cat cat").tokens == ["[CLS]", "[UNK]", "cat", "[SEP]"]


def test_a_pickle_cannot_run_code(folder, tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "sprung"),)

    to_pickle(folder, trap=Trap())
    with pytest.raises(NimbertError, match="other than plain weights"):
        nimbert.load(folder)
    assert not (tmp_path / "sprung").exists()


def test_remote_code_is_never_run(twin, folder, tmp_path):
    (folder / "custom.py").write_text(f"open({str(tmp_path / 'sprung')!r}, 'w')")
    edit_json(folder / "config.json", auto_map={"AutoModel": "custom.Model"})
    with pytest.raises(NimbertError, match="code of its own"):
        nimbert.load(folder)
    assert not (tmp_path / "sprung").exists()


QUERY = "bert.encoder.layer.1.attention.self.query.weight"
DAMAGE = {
    f"lacks the weight {QUERY}": lambda f: edit_weights(f, lambda w: {k: w[k] for k in w if k != QUERY}),
    "lacks the weight classifier": lambda f: edit_weights(
        f, lambda w: {k: w[k] for k in w if "classif" not in k}
    ),
    "has shape": lambda f: edit_weights(f, lambda w: w.update({QUERY: w[QUERY][:5]})),
    "config implies": lambda f: edit_json(f / "config.json", vocab_size=10**12),
    "cut short": lambda f: os.truncate(f / "model.safetensors", 20_000),
    "lacks its weights": lambda f: (f / "model.safetensors").unlink(),
    "no config.json": lambda f: (f / "config.json").unlink(),
    "config.json cannot be read": lambda f: (f / "config.json").write_text("{"),
    "tokenizer in .* cannot be read": lambda f: (f / "tokenizer.json").write_text("{}"),
    "cannot reproduce": lambda f: edit_json(
        f / "tokenizer_config.json", tokenizer_class="BertJapaneseTokenizer"
    ),
    "more tokens than": lambda f: to_vocab_txt(f, [*VOCABULARY, "extra"]),
    "of type gpt_neox": lambda f: edit_json(f / "config.json", model_type="gpt_neox"),
    "absolute positions": lambda f: edit_json(f / "config.json", position_embedding_type="relative_key"),
    "hidden_size must be": lambda f: edit_json(f / "config.json", hidden_size="wide"),
    "impossible": lambda f: edit_json(f / "config.json", num_hidden_layers=10**9),
    "newer nimbert": lambda f: (f / "nimbert.json").write_text('{"format": 2}'),
    "not finite": lambda f: edit_weights(f, lambda w: w[QUERY].fill(np.nan)),
}


@pytest.mark.parametrize("message", DAMAGE)
def test_damage_is_named(folder, message):
    DAMAGE[message](folder)
    with pytest.raises(NimbertError, match=message) as caught:
        answers(folder)
    assert "\n" not in str(caught.value)


def test_a_missing_folder_is_not_sought_on_the_hub(tmp_path):
    with pytest.raises(NimbertError, match="no model folder"):
        nimbert.load(tmp_path / "absent")


def places(content, depth=2):
    """Each value of a JSON document, as its holder and its key."""
    for key in (
        content if isinstance(content, dict) else range(len(content)) if isinstance(content, list) else ()
    ):
        yield content, key
        yield from places(content[key], depth - 1) if depth > 1 else ()


@pytest.mark.parametrize("stored", ["model-1", "tasks-1/embed"])
def test_any_wrong_value_in_a_models_files_is_harmless_or_refused(tmp_path, stored):
    folder, refused = shutil.copytree(ROOT / "tests/stored" / stored, tmp_path / "model"), 0
    for file in sorted(set(folder.rglob("*.json")) - {folder / "tokenizer.json"}):
        content = json.loads(file.read_bytes())
        for (holder, key), wrong in product(list(places(content)), (None, "x", -1, [1])):
            right, holder[key] = holder[key], wrong
            file.write_text(json.dumps(content))
            holder[key] = right
            try:
                assert len(nimbert.predict(nimbert.load(folder, precision="fp32"), ["a b"])) == 1
            except nimbert.NimbertError:
                refused += 1
        file.write_text(json.dumps(content))
    assert refused > 50
