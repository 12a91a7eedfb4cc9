"""Tiny random models that write, made by transformers, and its answers as the oracle."""

import io
import json
import string
from functools import cache

import numpy as np
from twins import HAN, POSITIONS, WORDS

import nimbert
from nimbert.backends.cpu import isa
from nimbert.backends.cpu.graph import RESULT, record
from nimbert.backends.cpu.packing import Packer
from nimbert.backends.cpu.program import Program
from nimbert.models.bodies import body_shapes
from nimbert.models.transformer import next_token_logits

_GPT = {"n_embd": 78, "n_head": 3, "n_layer": 2, "n_positions": POSITIONS}
_T5 = {"d_model": 78, "d_kv": 20, "num_heads": 3, "num_layers": 3, "num_decoder_layers": 2, "d_ff": 100}
_T5 |= {
    "relative_attention_num_buckets": 8,
    "relative_attention_max_distance": 20,
    "decoder_start_token_id": 0,
}
_BART = {"d_model": 78, "encoder_layers": 2, "decoder_layers": 3, "max_position_embeddings": POSITIONS}
_BART |= {
    f"{stack}_{size}": n
    for stack in ("encoder", "decoder")
    for size, n in (("attention_heads", 3), ("ffn_dim", 100))
}
_MODERNBERT = {"hidden_size": 78, "num_attention_heads": 3, "num_hidden_layers": 3, "intermediate_size": 100}
_MODERNBERT |= {"max_position_embeddings": POSITIONS, "global_attn_every_n_layers": 2, "local_attention": 10}
WRITERS = {
    "gpt2": ("gpt2", _GPT),
    "openai-gpt": ("openai-gpt", _GPT),
    "t5": ("t5", _T5),
    "flan-t5": ("t5", _T5 | {"feed_forward_proj": "gated-gelu", "tie_word_embeddings": False}),
    "bart": ("bart", _BART | {"attention_dropout": 0.1, "activation_dropout": 0.1}),
    "marian": ("marian", _BART | {"scale_embedding": True, "activation_function": "swish"}),
    "joined": ("mbart", _BART | {"encoder_layers": 3, "is_decoder": True, "add_cross_attention": True}),
}
PROMPTS = [
    "the film was very good",
    "a",
    "my cat is not a dog and my card is 42",
    "我的手机很慢",
    "stone river " * 9,
]


def build_writer(folder, family, head=None, spread=0.2, **changes):
    import torch
    import transformers

    kind, sizes = WRITERS[family]
    tokenizer = _tokenizer(kind, folder)
    marks = {f"{mark}_token_id": getattr(tokenizer, f"{mark}_token_id") for mark in ("bos", "eos", "pad")}
    if kind == "marian":
        marks["decoder_start_token_id"] = tokenizer.pad_token_id
    config = transformers.AutoConfig.for_model(
        kind, vocab_size=len(tokenizer), **{**marks, **sizes, **changes}
    )
    if family == "joined":
        encoder = transformers.ModernBertConfig(
            vocab_size=len(tokenizer), cls_token_id=0, sep_token_id=2, **marks, **_MODERNBERT
        )
        config = transformers.EncoderDecoderConfig.from_encoder_decoder_configs(
            encoder, config, decoder_start_token_id=marks["eos_token_id"], **marks
        )
    torch.manual_seed(0)
    model = getattr(transformers, f"AutoModelFor{head or _head(config)}").from_config(config)
    if family == "flan-t5":
        model.lm_head.weight = torch.nn.Parameter(model.lm_head.weight.clone())
    for name, weight in [*model.named_parameters(), *model.named_buffers()]:
        if weight.ndim == 1 or "logits_bias" in name:
            weight.data += torch.randn_like(weight.float()).to(weight.dtype) * (
                spread if weight.is_floating_point() else 0
            )
        elif weight.requires_grad:
            # Positions must stand out, or a random model would write one token over and over.
            placing = any(word in name for word in ("relative", "positions", "wpe"))
            weight.data = torch.randn_like(weight) * spread * (2 if placing else 0.5)
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


def _head(config):
    return "Seq2SeqLM" if config.is_encoder_decoder else "CausalLM"


def _tokenizer(kind, folder):
    import tokenizers
    import transformers

    merges = [("Ġ", "t"), ("h", "e"), ("Ġt", "he")]
    pieces = [*sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet()), *map("".join, merges)]
    if kind == "gpt2":
        return transformers.GPT2Tokenizer(_numbered([*pieces, "<|endoftext|>"]), merges)
    if kind in ("bart", "mbart"):
        return transformers.BartTokenizer(
            _numbered(["<s>", "<pad>", "</s>", "<unk>", *pieces, "<mask>"]), merges
        )
    letters = [*string.ascii_lowercase, *string.digits, *HAN]
    if kind == "openai-gpt":
        return transformers.OpenAIGPTTokenizer(
            _numbered(["<unk>", *letters, *(f"{x}</w>" for x in letters)]), []
        )
    if kind == "t5":
        pieces = ["<pad>", "</s>", "<unk>", "▁", *(f"▁{word}" for word in WORDS), *letters]
        return transformers.T5Tokenizer([(piece, -1.0) for piece in pieces], extra_ids=0)
    return _marian_tokenizer(folder / "parts", letters)


def _marian_tokenizer(folder, letters):
    """As opus-mt has it: each side has pieces of its own."""
    import sentencepiece
    import transformers

    folder.mkdir()
    pieces = ["</s>", "<unk>"]
    for side, words in (("source", WORDS), ("target", [word[::-1] for word in WORDS])):
        lines = [" ".join(np.random.default_rng(i).choice([*words * 5, *letters], 9)) for i in range(300)]
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(lines),
            model_writer=(model := io.BytesIO()),
            vocab_size=90,
            hard_vocab_limit=False,
            character_coverage=1.0,
            minloglevel=2,
            num_threads=1,
        )
        (folder / f"{side}.spm").write_bytes(model.getvalue())
        learnt = sentencepiece.SentencePieceProcessor(model_proto=model.getvalue())
        pieces += map(learnt.id_to_piece, range(3, len(learnt)))
    (folder / "vocab.json").write_text(json.dumps(_numbered([*pieces, "<pad>"])))
    return transformers.MarianTokenizer(
        *(str(folder / name) for name in ("source.spm", "target.spm", "vocab.json"))
    )


def _numbered(tokens):
    return {token: number for number, token in enumerate(dict.fromkeys(tokens))}


def taught(name):
    model = nimbert.load(name, precision="fp32")
    task, config = model.runner.task(), model.checkpoint.config
    texts = (
        [f"{text} a" for text in PROMPTS] if config.causal else list(zip(PROMPTS, PROMPTS[::-1], strict=True))
    )
    weights = model.checkpoint.weights(body_shapes(config) | task.head_shapes(config))
    return task, config, weights, texts, task.encode(model.runner.reading(task, None), texts)


def our_logits(name):
    _, config, weights, texts, encoded = taught(name)
    graph = record(lambda ops: next_token_logits(ops, config), weights, config.max_tokens)
    logits = Program(graph, Packer(weights, "", isa.chosen()), {}).run(encoded.windows, 2)[RESULT]
    return zip(texts, np.split(logits, encoded.windows.bounds[1:-1]), strict=True)


@cache
def oracle(name):
    import transformers

    kind = getattr(transformers, f"AutoModelFor{_head(transformers.AutoConfig.from_pretrained(name))}")
    return transformers.AutoTokenizer.from_pretrained(name), kind.from_pretrained(name, dtype="float32")


def their_logits(name, text):
    """`text` is a source and a target, or a text to continue."""
    import torch

    tokenizer, model = oracle(name)
    inputs = tokenizer(text) if isinstance(text, str) else tokenizer(text[0], text_target=text[1])
    with torch.no_grad():
        given = {key: torch.tensor([inputs[key]]) for key in ("input_ids", "labels") if key in inputs}
        return model(**given).logits[0].numpy()


def their_tokens(name, prompts, **options):
    """What transformers writes after each prompt alone."""
    tokenizer, model = oracle(name)
    written = []
    for prompt in prompts:
        ids = tokenizer(prompt, return_tensors="pt").input_ids
        tokens = model.generate(ids, attention_mask=ids * 0 + 1, **options)[0].tolist()
        written.append(tuple(tokens[1 if model.config.is_encoder_decoder else ids.shape[1] :]))
    return written
