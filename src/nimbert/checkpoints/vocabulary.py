"""A folder's tokenizer, from `tokenizer.json` or from the older vocabulary files."""

import json
from pathlib import Path
from typing import Any

from tokenizers import AddedToken, Tokenizer, decoders, models, normalizers, pre_tokenizers, processors

from nimbert.checkpoints.folders import read_json
from nimbert.checkpoints.pieces import SOURCE_FILE, read_pieces
from nimbert.errors import NimbertError

_WORDPIECE_MARKS = {"unk": "[UNK]", "sep": "[SEP]", "pad": "[PAD]", "cls": "[CLS]", "mask": "[MASK]"}
_BPE_MARKS = {"unk": "<unk>", "sep": "</s>", "pad": "<pad>", "cls": "<s>", "mask": "<mask>"}
_OWN_SPLITTERS = ("BertJapaneseTokenizer", "RoFormerTokenizer", "BertweetTokenizer", "PhobertTokenizer")
_NORMALIZER_SETTINGS = {
    "do_lower_case": "lowercase",
    "strip_accents": "strip_accents",
    "tokenize_chinese_chars": "handle_chinese_chars",
}


def read_tokenizer(folder: Path, side: str = SOURCE_FILE) -> tuple[Tokenizer, dict[str, Any]]:
    """The tokenizer, and the settings that transformers needs to build the same one."""
    settings = read_json(folder / "special_tokens_map.json") | read_json(folder / "tokenizer_config.json")
    try:
        if (folder / SOURCE_FILE).exists():
            tokenizer = read_pieces(folder / side)
        elif (folder / "tokenizer.json").exists():
            tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
        elif (folder / "vocab.txt").exists():
            tokenizer = _wordpiece(folder, settings)
        elif (folder / "merges.txt").exists():
            tokenizer = _byte_pairs(folder, settings)
        else:
            raise NimbertError(f"{folder} has no tokenizer.json, vocab.txt or merges.txt")
    except NimbertError:
        raise
    except Exception as error:  # the library raises nothing narrower
        raise NimbertError(f"the tokenizer in {folder} cannot be read: {error}") from error

    tokenizer.no_padding()
    tokenizer.no_truncation()
    if str(settings.get("tokenizer_class")).startswith("T5") and isinstance(
        marking := tokenizer.pre_tokenizer, pre_tokenizers.Metaspace
    ):  # Flan-T5's file would make a token of a final space, which it never saw in training
        tokenizer.pre_tokenizer = pre_tokenizers.Sequence([pre_tokenizers.WhitespaceSplit(), marking])
    if isinstance(tokenizer.normalizer, normalizers.BertNormalizer):
        for key, attribute in _NORMALIZER_SETTINGS.items():
            if key not in settings or (settings[key] is None and key != "strip_accents"):
                settings[key] = getattr(tokenizer.normalizer, attribute)
            if not isinstance(settings[key], bool | None):
                raise NimbertError(f"{folder / 'tokenizer_config.json'}: {key} must be true or false")
            setattr(tokenizer.normalizer, attribute, settings[key])
        # A Chinese "RoBERTa" or an ERNIE is not split as its model type suggests.
        if isinstance(tokenizer.model, models.WordPiece):
            settings.setdefault("tokenizer_class", "BertTokenizer")
    return tokenizer, settings


def follow_class(tokenizer: Tokenizer, settings: dict[str, Any], name: str) -> None:
    """What transformers adds to the files. A model that was trained here has learnt to do without it."""
    if settings.get("tokenizer_class") in _OWN_SPLITTERS:
        raise NimbertError(f"{name} needs {settings['tokenizer_class']}, which nimbert cannot reproduce")
    if settings.get("add_prefix_space") and isinstance(tokenizer.pre_tokenizer, pre_tokenizers.ByteLevel):
        tokenizer.pre_tokenizer.add_prefix_space = True


def without_spare_mask(tokenizer: Tokenizer, vocabulary: int) -> Tokenizer:
    """bart-large-cnn has no row for its tokenizer's last token, so there "<mask>" is plain text."""
    if tokenizer.token_to_id("<mask>") != vocabulary or not isinstance(tokenizer.model, models.BPE):
        return tokenizer
    content = json.loads(tokenizer.to_str())
    content["added_tokens"] = [token for token in content["added_tokens"] if token["id"] != vocabulary]
    content["model"]["vocab"].pop("<mask>", None)
    return Tokenizer.from_str(json.dumps(content))


def lower_case(tokenizer: Tokenizer, settings: dict[str, Any]) -> None:
    """Lower-case texts and change nothing else, in a way that transformers will follow once it is saved."""
    normalizer = tokenizer.normalizer
    if not isinstance(normalizer, normalizers.BertNormalizer):
        tokenizer.normalizer = normalizers.Sequence(
            [normalizers.Lowercase(), *([normalizer] if normalizer else [])]
        )
        settings["tokenizer_class"] = (
            "PreTrainedTokenizerFast"  # the only one that keeps the file's normaliser
        )
    elif not normalizer.lowercase:
        normalizer.strip_accents = settings["strip_accents"] = bool(normalizer.strip_accents)
        normalizer.lowercase = settings["do_lower_case"] = True


def lower_case_if_capitals_are_unknown(tokenizer: Tokenizer, settings: dict[str, Any]) -> bool:
    """bert-base-chinese is configured as cased, yet would read "iPhone" as [UNK]."""
    normalizer = tokenizer.normalizer
    if not isinstance(normalizer, normalizers.BertNormalizer) or normalizer.lowercase:
        return False
    if tokenizer.token_to_id("A") is not None or tokenizer.token_to_id("a") is None:
        return False
    normalizer.lowercase = settings["do_lower_case"] = True
    return True


def _wordpiece(folder: Path, settings: dict[str, Any]) -> Tokenizer:
    marks = _marks(settings, _WORDPIECE_MARKS)
    # The library's own reader would strip a token such as the ideographic space.
    lines = (folder / "vocab.txt").read_text(encoding="utf-8-sig").removesuffix("\n").split("\n")
    vocabulary = {token: index for index, token in enumerate(lines)}
    tokenizer = Tokenizer(models.WordPiece(vocabulary, unk_token=marks["unk"]))
    tokenizer.normalizer = normalizers.BertNormalizer(lowercase=True)
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    tokenizer.decoder = decoders.WordPiece()
    tokenizer.post_processor = processors.BertProcessing(
        *((marks[k], vocabulary[marks[k]]) for k in ("sep", "cls"))
    )
    return _with_added_tokens(tokenizer, folder, marks, settings)


def _byte_pairs(folder: Path, settings: dict[str, Any]) -> Tokenizer:
    marks, spaced = _marks(settings, _BPE_MARKS), settings.get("add_prefix_space", False)
    tokenizer = Tokenizer(models.BPE.from_file(str(folder / "vocab.json"), str(folder / "merges.txt")))
    if tokenizer.token_to_id("Ġ") is None:  # the first GPT marks the ends of words instead
        raise NimbertError(f"{folder} needs its tokenizer.json, since its vocabulary is not one of bytes")
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=spaced)
    tokenizer.decoder = decoders.ByteLevel()
    if marks["cls"] not in tokenizer.get_vocab():  # GPT-2 puts nothing around a text
        return _with_added_tokens(tokenizer, folder, {"eos": "<|endoftext|>"}, settings)
    sep, cls = ((marks[kind], tokenizer.get_vocab()[marks[kind]]) for kind in ("sep", "cls"))
    tokenizer.post_processor = processors.RobertaProcessing(sep, cls, add_prefix_space=spaced)
    return _with_added_tokens(tokenizer, folder, marks, settings)


def _marks(settings: dict[str, Any], defaults: dict[str, str]) -> dict[str, str]:
    given = {kind: settings.get(f"{kind}_token") or default for kind, default in defaults.items()}
    return {kind: mark["content"] if isinstance(mark, dict) else mark for kind, mark in given.items()}


def _with_added_tokens(
    tokenizer: Tokenizer, folder: Path, marks: dict[str, str], settings: dict[str, Any]
) -> Tokenizer:
    tokenizer.add_special_tokens([mark for mark in marks.values() if tokenizer.token_to_id(mark) is not None])
    added = {index: {"content": token} for token, index in read_json(folder / "added_tokens.json").items()}
    added |= {int(index): token for index, token in settings.get("added_tokens_decoder", {}).items()}
    tokenizer.add_tokens([AddedToken(**added[index]) for index in sorted(added)])
    return tokenizer
