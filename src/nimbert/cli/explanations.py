"""An explanation, coloured for a terminal."""

from rich.console import Console
from rich.text import Text

from nimbert.errors import NimbertError
from nimbert.runtime.explaining import MOST_TOKENS_MAPPED, Explanation

_FOR, _AGAINST = (110, 163, 247), (242, 154, 102)
_WORDS_LISTED, _TOKEN_WIDTH = 8, 14
_SHADES = " ░▒▓█"
_CONTROLS = dict.fromkeys([*range(10), *range(11, 32), *range(127, 160)], " ")  # which a terminal would obey


def print_explanation(found: Explanation, layer: int | None, head: int | None) -> None:
    console = Console(markup=False, emoji=False, highlight=False)
    if found.score is not None:
        _print_words(found, console)
    if layer or head or found.score is None:
        _print_attention(found, layer, head, console)


def _print_words(found: Explanation, console: Console) -> None:
    title = f"Value: {found.score:.4g}" if found.label is None else f"{found.label}: {found.score:.1%}"
    console.print(title.translate(_CONTROLS), style="bold")
    sides = [Text(side.translate(_CONTROLS)) for side in found.texts]
    ranked = sorted(found.words, key=lambda word: -abs(word.weight))
    for word in ranked:
        if (strength := abs(word.weight) / (abs(ranked[0].weight) or 1)) > 0.05:
            channels = (
                round(255 + (full - 255) * strength) for full in (_FOR if word.weight > 0 else _AGAINST)
            )
            sides[word.side].stylize("#000000 on #{:02x}{:02x}{:02x}".format(*channels), word.start, word.end)
    console.print(*sides, "", sep="\n")
    for word in ranked[:_WORDS_LISTED]:
        console.print(f"{word.weight:+8.2f}  {' '.join(word.text.translate(_CONTROLS).split())}")
    measure = "value" if found.label is None else "label's log-odds"
    console.print(f"Each weight is how far the {measure} falls without the word.", style="dim")


def _print_attention(found: Explanation, layer: int | None, head: int | None, console: Console) -> None:
    if found.attention is None:
        raise NimbertError(
            f"attention is mapped only for a Transformer, over at most {MOST_TOKENS_MAPPED} tokens"
        )
    layers, heads = found.attention.shape[:2]
    if (layer := layer or layers) > layers or (head or 1) > heads:
        raise NimbertError(f"the model has {layers} layers of {heads} heads")
    rows = found.attention[layer - 1, head - 1] if head else found.attention[layer - 1].mean(0)
    console.print(
        f"\nLayer {layer}, {f'head {head}' if head else 'all heads'}: a row shows where its token looks",
        style="bold",
    )
    for token, row in zip(found.tokens, rows, strict=True):
        name = Text(token.translate(_CONTROLS))
        name.align("right", _TOKEN_WIDTH)
        cells = "".join(2 * _SHADES[round((len(_SHADES) - 1) * share**0.5)] for share in row.tolist())
        console.print(Text.assemble(name, " ", (cells, "blue")), soft_wrap=True)
