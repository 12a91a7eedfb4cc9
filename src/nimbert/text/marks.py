"""The special tokens of any vocabulary, and where each family puts them."""

from tokenizers import AddedToken, Tokenizer, models, processors

# By transformers' name for each. If one is missing, WordPiece gets its first spelling, and others the second.
_SPELLINGS = {
    "pad": ("[PAD]", "<pad>"),
    "cls": ("[CLS]", "<cls>", "<s>"),
    "sep": ("[SEP]", "<sep>", "</s>", "<|endoftext|>"),
    "mask": ("[MASK]", "<mask>"),
    "unk": ("[UNK]", "<unk>"),
}
_BERT = "{cls} $A {sep}", "{cls} $A {sep} $B:1 {sep}:1"
_TEMPLATES = {
    "bert": _BERT,
    "ernie": _BERT,
    "roberta": ("{cls} $A {sep}", "{cls} $A {sep} {sep} $B {sep}"),
    "xlnet": ("$A {sep} {cls}:2", "$A {sep} $B:1 {sep}:1 {cls}:2"),
    "gpt2": ("$A", "$A $B"),
}


def marks_of(tokenizer: Tokenizer) -> dict[str, str]:
    found = {
        role: [mark for mark in marks if tokenizer.token_to_id(mark) is not None]
        for role, marks in _SPELLINGS.items()
    }
    # MPNet keeps BERT's marks as plain words beside its own.
    added = {token.content for token in tokenizer.get_added_tokens_decoder().values()}
    return {role: min(marks, key=lambda mark: mark not in added) for role, marks in found.items() if marks}


def mark_ids(tokenizer: Tokenizer) -> dict[str, int]:
    return {role: tokenizer.token_to_id(mark) or 0 for role, mark in marks_of(tokenizer).items()}


def special_ids(tokenizer: Tokenizer) -> list[int]:
    added = [number for number, token in tokenizer.get_added_tokens_decoder().items() if token.special]
    return [*added, *mark_ids(tokenizer).values()]


def fit_marks(tokenizer: Tokenizer, family: str) -> dict[str, object]:
    """Give it the family's marks, and return the settings by which transformers reads it just so."""
    bracketed = isinstance(tokenizer.model, models.WordPiece)
    marks = {role: spellings[not bracketed] for role, spellings in _SPELLINGS.items() if role != "unk"}
    marks |= marks_of(tokenizer)
    tokenizer.add_special_tokens(
        [
            AddedToken(mark, lstrip=role == "mask", normalized=False, special=True)
            for role, mark in marks.items()
        ]
    )
    single, pair = (template.format(**marks) for template in _TEMPLATES[family])
    ids = [(marks[role], tokenizer.token_to_id(marks[role])) for role in ("cls", "sep")]
    tokenizer.post_processor = processors.TemplateProcessing(single, pair, ids)
    return {f"{role}_token": mark for role, mark in marks.items()} | {
        "eos_token": marks["sep"],
        "tokenizer_class": "PreTrainedTokenizerFast",
        "model_input_names": ["input_ids", *["token_type_ids"] * (":1" in pair), "attention_mask"],
    }
