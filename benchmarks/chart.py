"""The README's chart, from the table of throughput in the docs: `python -m benchmarks.chart`."""

import re
from pathlib import Path

DOCS = Path(__file__).parents[1] / "docs"
ENGINES = (
    "nimbert",
    "OpenVINO, static int8",
    "CTranslate2, int8",
    "ONNX Runtime, dynamic int8",
    "transformers, fp32",
)
_NAMES, _PANEL, _LONGEST, _ROW, _TOP = 200, 210, 140, 26, 58


def _text(x: float, y: float, words: str, style: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y}" {style}>{words}</text>'


def chart() -> str:
    section = (DOCS / "benchmarks.md").read_text(encoding="utf-8").split("## Throughput")[1].split("##")[0]
    lines = (re.split(r" *\| *", line.replace("**", "")) for line in section.splitlines() if line[:2] == "| ")
    table = {cells[1]: cells[2:5] for cells in lines}
    bold, shapes = 'font-weight="bold"', []
    shapes.append(_text(12, 22, "Tokens per second on two cores", bold))
    shapes += [_text(_NAMES + i * _PANEL, _TOP - 12, title, bold) for i, title in enumerate(table[""])]
    for row, engine in enumerate(ENGINES):
        y, colour = _TOP + row * _ROW, "#a8b1bb" if row else "#1f6feb"
        shapes.append(_text(12, y + 14, engine, "" if row else bold))
        for i, (rate, ours) in enumerate(zip(table[engine], table["nimbert"], strict=True)):
            x, width = _NAMES + i * _PANEL, _LONGEST * int(rate.replace(",", "")) / int(ours.replace(",", ""))
            shapes.append(f'<rect x="{x}" y="{y}" width="{width:.0f}" height="18" fill="{colour}"/>')
            shapes.append(_text(x + width + 6, y + 14, rate))
    size = f'width="{_NAMES + 3 * _PANEL}" height="{_TOP + len(ENGINES) * _ROW + 6}"'
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12">'
    return "\n".join([opening, f'<rect {size} fill="#fff"/>', *shapes, "</svg>\n"])


if __name__ == "__main__":
    (DOCS / "speed.svg").write_text(chart(), encoding="utf-8")
