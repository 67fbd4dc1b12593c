"""Draws a race's ratios as an SVG bar chart."""

from html import escape

_COLORS = {"onnxruntime": "#2b6cb0", "openvino": "#dd8452", "iree": "#55a868"}
_LEFT, _TOP, _UNIT, _BAR, _GAP = 150, 46, 380, 11, 9
_LONGEST = 1.3


def draw(rows):
    """One group of bars for each row: Variform's time over each peer's."""
    peers = [peer for peer in _COLORS if any(f"/ {peer}" in row for row in rows)]
    group = _BAR * len(peers) + _GAP
    width, bottom = _LEFT + int(_UNIT * _LONGEST) + 40, _TOP + group * len(rows)
    parts = [
        f'<rect width="{width}" height="{bottom + 24}" fill="white"/>',
        _text(_LEFT, 14, "Variform's time over a peer's. Shorter is better."),
    ]
    for number, peer in enumerate(peers):
        parts += [
            _bar(_LEFT + 110 * number, 24, _BAR, peer),
            _text(_LEFT + 110 * number + 16, 34, peer),
        ]
    for number, row in enumerate(rows):
        top = _TOP + group * number
        parts.append(_text(_LEFT - 8, top + group // 2, row["case"], "end"))
        for position, peer in enumerate(peers):
            if (ratio := row.get(f"/ {peer}")) is not None:
                y, length = top + _BAR * position, round(_UNIT * min(ratio, _LONGEST))
                parts += [
                    _bar(_LEFT, y, length, peer),
                    _text(_LEFT + length + 4, y + 9, f"{ratio:.2f}"),
                ]
    even = _LEFT + _UNIT
    parts.append(f'<path d="M{even} {_TOP - 4}V{bottom}" stroke="#444" stroke-dasharray="3"/>')
    parts.append(_text(even, bottom + 14, "equal", "middle"))
    size = f'width="{width}" height="{bottom + 24}"'
    head = (
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="11">'
    )
    return "\n".join([head, *parts, "</svg>\n"])


def _bar(x, y, length, peer):
    return f'<rect x="{x}" y="{y}" width="{length}" height="{_BAR - 1}" fill="{_COLORS[peer]}"/>'


def _text(x, y, text, anchor="start"):
    return f'<text x="{x}" y="{y}" text-anchor="{anchor}">{escape(text)}</text>'
