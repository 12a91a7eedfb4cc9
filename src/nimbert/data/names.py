"""How headers and labels are compared, and the headers that people commonly use."""

import re
import unicodedata
from collections.abc import Collection, Iterable
from itertools import permutations, product

NUMBER = re.compile(r"[+-]?(\d+([.,]\d*)?|\.\d+)([eE][+-]?\d+)?")
THOUSANDS = {  # by the mark between them
    mark: re.compile(rf"[+-]?[1-9]\d{{0,2}}([{mark}]\d{{3}})+([{point}]\d*)?") for mark, point in (",.", ".,")
}
SPACED = re.compile(r"[+-]?[1-9]\d{0,2}(\s\d{3})+([.,]\d*)?")
_WHOLE_NUMBER = re.compile(r"(-?(?:0|[1-9]\d*))(?:\.0+|,0)?(?:e\+00)?")


def _set(words: str) -> frozenset[str]:
    return frozenset(words.split())


# All are spelled as `key` leaves them. In a tuple, an earlier set wins over a later one.
BODIES = _set("body content description message 正文 内容 描述")
HEADINGS = _set("subject title headline 标题 主题")
TEXTS = (
    _set("text texts 文本"),
    BODIES
    | _set("""sentence review comment tweet utterance query question document article post feedback sms
        input msg complaint texta abstract 句子 评论 评论内容 评价内容 问题 留言 反馈"""),
)
LABELS = (
    _set("label labels goldlabel 标签"),
    _set("""class category intent sentiment target topic tag emotion polarity y
        类别 分类 类型 意图 情感 情绪"""),
)
PAIRS = (
    *(
        (stem + first, stem + second)
        for stem in ("sentence", "text", "question", "sent", "query", "s", "q", "句子", "文本", "问题")
        for first, second in ("12", "ab")
    ),
    ("1string", "2string"),
    ("text", "textpair"),
    ("text", "pair"),
    ("premise", "hypothesis"),
    ("question", "sentence"),
    ("query", "passage"),
    ("前提", "假设"),
)
IDS = _set("id idx index uid uuid 编号 序号")
HEADERS = HEADINGS.union(IDS, *TEXTS, *LABELS, *PAIRS)

SCORES = _set("score similarity relatedness rating value price 分数 得分 评分 相似度 价格")
TOTALS = _set("total totals grandtotal sum 合计 总计") | {""}
SPANS = _set("entities spans label labels ner annotations 实体 标签")
TOKENS = _set("tokens token words word form")
TAGS = (
    "nertags",
    "nertag",
    "tags",
    "tag",
    "labels",
    "label",
    "ner",
    "entity",
    "bio",
    "postags",
    "upos",
    "pos",
)
SENTENCES = _set("sentence sent")
QUESTIONS = _set("question query 问题")
CONTEXTS = (
    _set("context passage paragraph 上下文 段落 篇章"),
    _set("document article text content 文章 文本"),
)
ANSWERS = _set("answers answer answertext 答案")
ANSWER_STARTS = _set("answerstart start")
RELATIONS = _set("relation rel predicate 关系")
ENTITY_PAIRS = (
    *(("e1", "e2"), ("entity1", "entity2"), ("head", "tail"), ("h", "t"), ("subject", "object")),
    *(("实体1", "实体2"), ("头实体", "尾实体")),
)
SPELLING_PAIRS = tuple(
    product(
        (
            "wrong",
            "error",
            "incorrect",
            "originaltext",
            "source",
            "src",
            "text",
            "错误",
            "错句",
            "原文",
            "原句",
        ),
        ("right", "correct", "corrected", "correcttext", "target", "tgt", "正确", "正句", "纠正"),
    )
)
POSITIVE_PAIRS = (
    *(("anchor", "positive"), ("query", "positive"), ("query", "document"), ("query", "passage")),
    *(("query", "answer"), ("question", "answer"), ("问题", "答案")),
)
_LANGUAGES = (
    "en",
    "de",
    "fr",
    "es",
    "zh",
    "english",
    "german",
    "french",
    "spanish",
    "chinese",
    "英文",
    "中文",
)
PROMPT_PAIRS = tuple(
    product(
        ("prompt", "instruction", "input", "message", "question"),
        ("completion", "response", "reply", "output", "answer"),
    )
)
WRITING_PAIRS = (
    *product(
        ("source", "src", "input", "sourcetext", "inputtext", "原文"),
        ("target", "tgt", "output", "targettext", "译文"),
    ),
    *product(
        ("text", "article", "document", "dialogue", "abstract", "source", "content", "body", "正文", "文本"),
        ("summary", "translation", "highlights", "摘要"),
    ),
    *product(("prompt", "context", "instruction", "message"), ("completion", "response", "reply")),
    ("instruction", "output"),
)
LANGUAGE_PAIRS = tuple(permutations(_LANGUAGES, 2))
# These words are labels as often as headers, so they count only together.
HEADER_PAIRS = (
    *ENTITY_PAIRS,
    *SPELLING_PAIRS,
    *POSITIVE_PAIRS,
    *WRITING_PAIRS,
    *LANGUAGE_PAIRS,
    *product(QUESTIONS, CONTEXTS[0]),
)
FLAGS = dict.fromkeys(("1", "true", "yes", "y", "x", "是"), True) | dict.fromkeys(
    ("0", "false", "no", "n", "", "否"), False
)


def fold(text: str) -> str:
    """Without the differences that nobody means: letter case, spacing and full-width forms."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def fold_label(label: str) -> str:
    """As `fold`, and `1.0` is `1`; but `007` and `1.10` are names, and stay."""
    folded = fold(label)
    whole = _WHOLE_NUMBER.fullmatch(folded)
    return whole[1] if whole else folded


def is_number(text: str) -> bool:
    return any(form.fullmatch(text) for form in (NUMBER, SPACED, *THOUSANDS.values()))


def are_scores(labels: Collection[str]) -> bool:
    """Whether distinct, folded labels are points on a scale. Half stars are few enough to be classes."""
    numeric = len(labels) > 20 and all(map(NUMBER.fullmatch, labels))
    return numeric and any("." in label or "," in label for label in labels)


def words(header: str) -> list[str]:
    """The words of `Review text`, `review_text` or `reviewText`."""
    return re.findall(r"[^\W_]+", fold(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", header)))


def key(header: str) -> str:
    """A header as the sets above spell it. A sentence such as `Question?` matches none of them."""
    return re.sub(r"[\s_#:-]", "", fold(header))


def find_pair(headers: Iterable[str], pairs: Iterable[tuple[str, str]]) -> tuple[str, str] | None:
    by_key = {key(header): header for header in headers}
    return next(((by_key[a], by_key[b]) for a, b in pairs if a in by_key and b in by_key), None)


def by_header(name: str, columns: list[str]) -> str | None:
    if name in columns:
        return name
    return next((column for column in columns if fold(column) == fold(name)), None)
