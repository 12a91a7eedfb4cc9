"""A new model's tokenizer: learnt from the corpus, or the one that a user names."""

import logging
import shutil
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Literal

import tokenizers

from nimbert.checkpoints import folders
from nimbert.checkpoints.vocabulary import lower_case_if_capitals_are_unknown, read_tokenizer
from nimbert.data.corpus import Corpus
from nimbert.errors import NimbertError
from nimbert.text import subwords
from nimbert.text.subwords import Kind
from nimbert.text.tokenizer import whole_characters

log = logging.getLogger("nimbert")
_MOST_CHARACTERS = 30_000_000  # to learn from


def learn(
    corpus: Corpus, kind: Kind | Literal["words"], size: int | None = None, cased: bool | None = None
) -> tokenizers.Tokenizer:
    """From a large corpus, on an even sample."""
    texts, every, length = list[str](), 1, 0
    for number, document in enumerate(corpus.documents()):
        if number % every == 0:
            texts.append(whole_characters(document))
            if (length := length + len(document)) > _MOST_CHARACTERS:
                texts, every = texts[::2], 2 * every
                length = sum(map(len, texts))
    size = size or (8000 if length * every < 10e6 else 16_000 if length * every < 100e6 else 32_000)
    try:
        if kind == "words":
            learnt = subwords.learn_words(texts, size)
        else:
            learnt = subwords.learn(kind, texts, size, cased=kind != "wordpiece" if cased is None else cased)
    except NimbertError:
        raise
    except Exception as error:  # the library raises nothing narrower
        raise NimbertError(
            f"no vocabulary of {size:,} tokens can be learnt from {corpus.name}: {error}"
        ) from error
    log.info(f"Learnt a vocabulary of {learnt.get_vocab_size():,} tokens ({kind})")
    return learnt


def open_tokenizer(name: str) -> tokenizers.Tokenizer:
    """From a folder, a hub model, a `tokenizer.json`, or a file with a WordPiece token on each line."""
    path = Path(name).expanduser()
    if not path.is_file():
        found, settings = read_tokenizer(folders.encoder_folder(folders.locate(name)))
    else:
        with TemporaryDirectory() as folder:
            is_json = path.suffix.lower() == ".json"
            shutil.copyfile(path, Path(folder, "tokenizer.json" if is_json else "vocab.txt"))
            folders.write_json(
                Path(folder, "tokenizer_config.json"), {} if is_json else {"do_lower_case": False}
            )
            try:
                found, settings = read_tokenizer(Path(folder))
            except NimbertError as error:
                raise NimbertError(
                    f"{name} is no tokenizer.json, nor a vocabulary with [CLS] and [SEP]"
                ) from error
        if not is_json:
            found.normalizer.strip_accents = None
    lower_case_if_capitals_are_unknown(found, settings)
    return found
