"""Draws each row's ratio as a bar, on a logarithmic axis."""

import math
from html import escape

from rows import Row

LEFT, DECADE, LINE, TOP = 300, 170, 17, 46
LEAST, MOST = 0.003, 4.0


def position(ratio: float) -> float:
    return round(LEFT + DECADE * math.log10(min(max(ratio, LEAST), MOST) / LEAST), 1)


def text(x: float, y: float, anchor: str, content: str) -> str:
    return f'<text x="{x}" y="{y}" text-anchor="{anchor}">{escape(content)}</text>'


def draw(ratios: list[tuple[Row, float]]) -> str:
    width, bottom, par = position(MOST) + 50, TOP + LINE * len(ratios), position(1)
    title = "ulfm as a share of tuned Open MPI. Left is better, and a tick marks the target"
    parts = [
        '<rect width="100%" height="100%" fill="white"/>',
        text(width / 2, 16, "middle", title),
    ]
    for mark in (0.01, 0.1, 1):
        x, colour = position(mark), "#333" if mark == 1 else "#ddd"
        parts.append(f'<path d="M{x} {TOP - 4}V{bottom}" stroke="{colour}"/>')
        parts.append(text(x, TOP - 8, "middle", str(mark)))
    for index, (row, ratio) in enumerate(ratios):
        y, x = TOP + LINE * index, position(ratio)
        colour = "#2b7bba" if ratio <= row.target else "#d9772b"
        name = row.name.rsplit(" (", 1)[0]
        parts += [
            text(LEFT - 8, y + 11, "end", f"{name}, {row.job.ranks} ranks"),
            f'<path d="M{par} {y + 7}H{x}" stroke="{colour}" stroke-width="11"/>',
            f'<path d="M{position(row.target)} {y}v14" stroke="black" stroke-width="2"/>',
            text(width - 8, y + 11, "end", f"{ratio:.2f}"),
        ]
    size = f'viewBox="0 0 {width} {bottom + 8}" font-family="sans-serif" font-size="12"'
    return "\n".join([f'<svg xmlns="http://www.w3.org/2000/svg" {size}>', *parts, "</svg>\n"])
