"""What a text will cost, guessed before it is tokenised."""

from collections.abc import Sequence

from nimbert.server.limits import MOST_HELD_BYTES, MOST_TOKENS, Refusal
from nimbert.tasks.fill import ANY_MASK, USUAL_CANDIDATES, Fill
from nimbert.tasks.task import Detail, Task
from nimbert.tasks.zero_shot import Asking
from nimbert.text.tokenizer import Text

BYTES_A_RESULT = 4096
_BYTES_A_TOKEN, _MARKS = 4, 2
_BYTES_A_SCORE, _BYTES_A_CHARACTER = 400, 10  # as Python's objects, and then as JSON


def tokens(task: Task, texts: Sequence[Text]) -> list[int]:
    claims = sum(map(_tokens, task.claims)) if isinstance(task, Asking) else 0
    counts = [task.inputs_per_text * _tokens(text) + claims for text in texts]
    if max(counts, default=0) > MOST_TOKENS:
        raise Refusal(422, f"an input comes to over {MOST_TOKENS:,} tokens: send less text, or fewer labels")
    return counts


def _tokens(text: Text) -> int:
    return len("".join(text).encode()) // _BYTES_A_TOKEN + _MARKS


def result_bytes(task: Task, texts: Sequence[Text], detail: Detail) -> int:
    size = len(texts) * max(BYTES_A_RESULT, _BYTES_A_SCORE * len(task.classes) * detail.all_scores)
    if isinstance(task, Fill):
        masks = sum(len(ANY_MASK.findall(str(text))) for text in texts)
        size += masks * (detail.top_k or USUAL_CANDIDATES) * _BYTES_A_SCORE
    elif task.per_token:
        size += sum(len("".join(text)) for text in texts) * _BYTES_A_CHARACTER
        size += len(texts) * (detail.top_k or 0) * _BYTES_A_SCORE
    if size > MOST_HELD_BYTES:
        raise Refusal(422, "the results would be too large for one reply: send fewer inputs at a time")
    return size
