"""Tiny random models written by transformers, and its answers as the oracle."""

import json
import random
import string

import numpy as np

WORDS = "the a good bad film card cat dog is was not very my and plain filler apple stone river".split()  # noqa: SIM905
HAN = list("好吃很难不慢快饭我的手机")
VOCABULARY = [
    *("[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", ".", ",", "!"),
    *dict.fromkeys([*WORDS, *HAN, *string.ascii_lowercase, *string.digits]),
    *(f"##{letter}" for letter in string.ascii_lowercase),
]
TEXTS = [
    "the film was very good!",
    "",
    "My CAT is not a dog, and my card is 42.",
    "我的手机很慢 iPhone",
    " a <pad> and [SEP] ☃ ",
    "stone river apple plain filler the a good bad film card cat dog is was not very my and",
]
PAIRS = [("the film was good", "not a bad film"), ("a", ""), ("", "我的饭"), ("my cat", "my dog is very bad")]
LABELS = ["neg", "neutral", "pos"]
POSITIONS = 130


def build_twin(folder, family, head="SequenceClassification", spread=0.2, **changes):
    import torch
    import transformers

    tokenizer = _tokenizer(family)
    # Neither the widths nor the heads are multiples of a vector.
    sizes = {"hidden_size": 78, "num_attention_heads": 3, "num_hidden_layers": 2}
    if family == "modernbert":  # a reach that is odd, and shorter than most texts
        sizes |= {"num_hidden_layers": 3, "global_attn_every_n_layers": 2, "local_attention": 10}
        sizes |= dict.fromkeys(("bos_token_id", "eos_token_id", "cls_token_id", "sep_token_id"), 2)
    sizes["hidden_dim" if family == "distilbert" else "intermediate_size"] = 100
    config = transformers.AutoConfig.for_model(
        family,
        vocab_size=len(tokenizer),
        pad_token_id=tokenizer.pad_token_id,
        initializer_range=spread,
        **{"max_position_embeddings": POSITIONS, "id2label": dict(enumerate(LABELS)), **sizes, **changes},
    )
    torch.manual_seed(0)
    model = getattr(transformers, f"AutoModelFor{head}" if head else "AutoModel").from_config(config)
    for weight in model.parameters():
        if weight.ndim == 1:  # zeros and ones would hide a bias or gain that is not applied
            weight.data += torch.randn_like(weight) * spread
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


def _tokenizer(family):
    import tokenizers
    import transformers

    marks = ["<s>", "<pad>", "</s>", "<unk>", "<mask>"]
    if family == "roberta":
        merges = [("Ġ", "t"), ("h", "e"), ("Ġt", "he")]
        tokens = [*marks, *sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet()), *map("".join, merges)]
        return transformers.RobertaTokenizer({token: i for i, token in enumerate(tokens)}, merges)
    if family == "xlm-roberta":
        pieces = [*marks, "▁", *(f"▁{word}" for word in WORDS), *HAN, *string.ascii_letters]
        return transformers.XLMRobertaTokenizer([(piece, -1.0) for piece in pieces])
    if family == "mpnet":
        return transformers.MPNetTokenizer({token: i for i, token in enumerate([*marks, *VOCABULARY])})
    kind = transformers.BertTokenizer if family in ("bert", "ernie") else transformers.DistilBertTokenizer
    return kind({token: i for i, token in enumerate(VOCABULARY)})


def reviews(count, seed=0, padding=0):
    """Labelled rows whose last word decides."""
    draw = random.Random(seed)
    return [
        {
            "review": " ".join(
                [*draw.choices(["the", "film", "cat", "was", "my"], k=padding + draw.randint(2, 7)), word]
            ),
            "verdict": verdict,
        }
        for word, verdict in [("good", "liked"), ("bad", "不喜欢")] * (count // 2)
    ]


def reference(name, texts, kind="AutoModelForSequenceClassification", **tokenizing):
    """transformers' outputs, a text at a time."""
    import torch
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    model = getattr(transformers, kind).from_pretrained(name, attn_implementation="eager", dtype="float32")
    with torch.no_grad():
        return [
            model(
                **tokenizer([text], return_tensors="pt", **tokenizing),
                output_hidden_states=True,
                output_attentions=True,
            )
            for text in texts
        ]


def reference_scores(name, texts, **tokenizing):
    return np.array([out.logits[0].softmax(0).numpy() for out in reference(name, texts, **tokenizing)])


def scores(model, texts, **options):
    results = model.predict(texts, all_scores=True, **options)
    return np.array([[result.scores[label] for label in model.labels] for result in results])


def assert_same(ours, theirs):
    """Equal to 1e-4 of the largest magnitude, as promised for fp32."""
    theirs = np.asarray(theirs)
    assert ours.shape == theirs.shape
    assert np.abs(ours - theirs).max() <= 1e-4 * np.abs(theirs).max()


def cosines(a, b):
    return (a * b).sum(-1) / np.linalg.norm(a, axis=-1) / np.linalg.norm(b, axis=-1)


def edit_json(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text(encoding="utf-8")) | changes))


def edit_weights(folder, change):
    from safetensors.numpy import load, save

    path = folder / "model.safetensors"
    weights = {name: weight.copy() for name, weight in load(path.read_bytes()).items()}
    content = save(change(weights) or weights, {"format": "pt"})
    path.unlink()  # a model that is still loaded keeps the old file
    path.write_bytes(content)
