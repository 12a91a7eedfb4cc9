"""Learning a vocabulary from texts."""

import io
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import chain
from typing import Literal

from tokenizers import Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, processors, trainers

from nimbert.errors import require
from nimbert.text.spelling import MARKS, WordTokenizer, word_tokenizer

Kind = Literal["wordpiece", "bpe", "unigram"]
END, PAD = "</s>", "<pad>"
_WORDPIECE_MARKS = ("[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]")
_OTHER_MARKS = ("<s>", PAD, END, "<unk>", "<mask>")
_FEWEST_USES = 5  # a rarer piece could not be learnt
_ASCII = tuple(map(chr, range(33, 127)))
_LINE = re.compile(r".{1,1000}(?!\S)|.{1,1000}")  # sentencepiece skips much longer ones


def learn(kind: Kind, texts: Sequence[str], size: int, *, cased: bool) -> Tokenizer:
    """With at most `size` tokens, and all the marks that pretraining needs."""
    if kind == "wordpiece":
        return _learn_word_pieces(texts, size, cased)
    lower = [] if cased else [normalizers.Lowercase()]
    if kind == "unigram":
        return _learn_unigram(texts, size, lower)
    return _learn_byte_pairs(texts, size, _OTHER_MARKS, lower)


def learn_byte_pairs(texts: Iterable[str], size: int) -> Tokenizer:
    """For translation: a first word is like any other, and a text has only a closing mark."""
    tokenizer = _learn_byte_pairs(texts, size, (END, PAD), [normalizers.Prepend(" ")])
    tokenizer.decoder = decoders.Sequence([decoders.ByteLevel(), decoders.Strip(" ", left=1)])
    tokenizer.post_processor = processors.TemplateProcessing(f"$A {END}", f"$A $B {END}", [(END, 0)])
    return tokenizer


def learn_words(texts: Iterable[str], size: int) -> Tokenizer:
    """For ELMo, which needs them only as targets."""
    split = WordTokenizer(word_tokenizer(), 0).words
    counts = Counter(word for text in texts for word in split(text))
    words = [word for word, count in counts.most_common(size - len(MARKS)) if count > 1]
    return word_tokenizer(_numbered([*MARKS, *words]))


def _learn_byte_pairs(
    texts: Iterable[str], size: int, marks: Sequence[str], steps: Sequence[normalizers.Normalizer]
) -> Tokenizer:
    """It writes any text back as it was. No piece is longer than a word, or than one Chinese character."""
    tokenizer = Tokenizer(models.BPE())
    if steps:
        (tokenizer.normalizer,) = steps
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
        [
            pre_tokenizers.Split(Regex(r" ?\p{Han}"), "isolated"),
            pre_tokenizers.ByteLevel(add_prefix_space=False),
        ]
    )
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=size,
        min_frequency=_FEWEST_USES,
        special_tokens=list(marks),
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    tokenizer.train_from_iterator(texts, trainer)
    return tokenizer


def _learn_word_pieces(texts: Sequence[str], size: int, cased: bool) -> Tokenizer:
    normalizer = normalizers.BertNormalizer(lowercase=not cased)

    def with_pieces(vocabulary: dict[str, int]) -> Tokenizer:
        tokenizer = Tokenizer(models.WordPiece(vocabulary, unk_token="[UNK]"))
        tokenizer.normalizer, tokenizer.pre_tokenizer = normalizer, pre_tokenizers.BertPreTokenizer()
        tokenizer.decoder = decoders.WordPiece()
        return tokenizer

    # The library would choose among rare characters, and number the "##" ones, in an order that changes.
    uses = Counter("".join(map(normalizer.normalize_str, _ASCII)) * _FEWEST_USES)
    for character, count in Counter("".join(texts)).items():
        uses.update(dict.fromkeys(normalizer.normalize_str(character).replace(" ", ""), count))
    common = sorted(uses, key=lambda character: (not character.isascii(), -uses[character], character))
    pieces = list(_WORDPIECE_MARKS)
    for character in common:
        alone = (
            len(with_pieces({}).pre_tokenizer.pre_tokenize_str(normalizer.normalize_str(f"a{character}"))) > 1
        )
        if len(pieces) < size * 0.75:
            pieces += [character] if alone else [character, f"##{character}"]
    alphabet = [piece for piece in pieces if len(piece) == 1]
    trainer = trainers.WordPieceTrainer(
        vocab_size=size,
        min_frequency=_FEWEST_USES,
        special_tokens=pieces,
        initial_alphabet=alphabet,
        limit_alphabet=len(alphabet),
        show_progress=False,
    )
    (learner := with_pieces({})).train_from_iterator(texts, trainer)
    tokenizer = with_pieces(learner.get_vocab())
    tokenizer.add_special_tokens(list(_WORDPIECE_MARKS))
    return tokenizer


def _learn_unigram(texts: Sequence[str], size: int, lower: Sequence[normalizers.Normalizer]) -> Tokenizer:
    """By sentencepiece: the tokenizers library never tries a word unless a longer one contains it."""
    require("sentencepiece", extra="train", purpose="learning a unigram vocabulary")
    import sentencepiece

    normalizer = normalizers.Sequence([normalizers.NFKC(), normalizers.Replace(Regex(r"\s+"), " "), *lower])
    lines = map(normalizer.normalize_str, (line for text in texts for line in _LINE.findall(text)))
    letters = sorted({*map(normalizer.normalize_str, _ASCII)})
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=chain(lines, [" ".join(letters)]),
        model_writer=(model := io.BytesIO()),
        vocab_size=size - len(_OTHER_MARKS),
        hard_vocab_limit=False,
        character_coverage=0.9999,
        required_chars="".join(letters),
        normalization_rule_name="identity",
        minloglevel=2,
    )
    learnt = sentencepiece.SentencePieceProcessor(model_proto=model.getvalue())
    pieces = [
        (learnt.id_to_piece(i), learnt.get_score(i)) for i in range(3, len(learnt))
    ]  # after its own marks
    marks = [(mark, 0.0) for mark in _OTHER_MARKS]
    tokenizer = Tokenizer(models.Unigram(marks + pieces, _OTHER_MARKS.index("<unk>"), False))
    tokenizer.normalizer = normalizer
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first")
    tokenizer.decoder = decoders.Metaspace(prepend_scheme="first")
    tokenizer.add_special_tokens(list(_OTHER_MARKS))
    return tokenizer


def _numbered(tokens: Iterable[str]) -> dict[str, int]:
    return {token: number for number, token in enumerate(tokens)}
