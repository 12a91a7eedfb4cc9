"""How headers and labels are compared, and the headers that people commonly use."""

import re
import unicodedata
from collections.abc import Collection

NUMBER = re.compile(r"[+-]?(\d+([.,]\d*)?|\.\d+)([eE][+-]?\d+)?")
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


def fold(text: str) -> str:
    """Without the differences that nobody means: letter case, spacing and full-width forms."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def fold_label(label: str) -> str:
    """As `fold`, and `1.0` is `1`; but `007` and `1.10` are names, and stay."""
    folded = fold(label)
    whole = _WHOLE_NUMBER.fullmatch(folded)
    return whole[1] if whole else folded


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
