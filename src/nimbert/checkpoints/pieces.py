"""Marian's tokenizers: a SentencePiece model for each side, and one numbering of their pieces."""

from pathlib import Path

from tokenizers import Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, processors

from nimbert.checkpoints.folders import read_json
from nimbert.errors import require

SOURCE_FILE, TARGET_FILE, NUMBERS_FILE = FILES = "source.spm", "target.spm", "vocab.json"
_LAST_RESORT = -1e4  # the score of a piece that only the other side has


def read_pieces(path: Path) -> Tokenizer:
    require("sentencepiece", extra="marian", purpose=f"reading {path.name}")
    from sentencepiece.sentencepiece_model_pb2 import ModelProto

    model, numbers = ModelProto.FromString(path.read_bytes()), read_json(path.with_name(NUMBERS_FILE))
    scores = {piece.piece: piece.score for piece in model.pieces}
    pieces = [(piece, scores.get(piece, _LAST_RESORT)) for piece in sorted(numbers, key=numbers.get)]
    tokenizer = Tokenizer(models.Unigram(pieces, numbers["<unk>"]))
    rules = model.normalizer_spec.precompiled_charsmap
    tidying = [normalizers.Replace(Regex(" {2,}"), " "), normalizers.Strip()]
    tokenizer.normalizer = normalizers.Sequence(
        [*([normalizers.Precompiled(rules)] if rules else []), *tidying]
    )
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.Metaspace(), decoders.Metaspace()
    tokenizer.post_processor = processors.TemplateProcessing(
        "$A </s>", "$A $B </s>", [("</s>", numbers["</s>"])]
    )
    languages = [piece for piece in numbers if piece.startswith(">>") and piece.endswith("<<")]
    tokenizer.add_special_tokens(["</s>", "<unk>", "<pad>", *languages])
    return tokenizer
