"""The timeline, the arena, the roofline and time against error, as SVG."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from variform.report.markup import Markup, tag
from variform.report.timeline import Timeline
from variform.report.units import byte_text, time_text

# Gives a kernel's shape its colour, its tooltip and its link.
Mark = Callable[[str, Markup, str], Markup]

_LANE_HEIGHT = 26
_ARENA_HEIGHT = 180
_AXIS_HEIGHT = 22
_WIDTH, _HEIGHT, _LEFT, _BOTTOM, _MARGIN = 900, 380, 56, 40, 14


def _across(start: float, end: float, total: float) -> dict[str, str]:
    """In percent, so that zooming is only a matter of the chart's width."""
    return {"x": f"{start / total:.4%}", "width": f"{(end - start) / total:.4%}"}


def _time_axis(total: float, height: int) -> Iterator[Markup]:
    power = 10 ** math.floor(math.log10(total / 10))
    step = next(power * factor for factor in (1, 2, 5, 10) if total / (power * factor) <= 10)
    # The last label needs room.
    for number in range(math.ceil(0.94 * total / step)):
        x = f"{number * step / total:.3%}"
        yield tag("line", x1=x, x2=x, y1=0, y2=height + 16, class_="grid")
        yield tag("text", time_text(number * step) if number else "0", x=x, dx=4, y=height + 15)


def _over_time(name: str, labels: Markup, total: float, height: int, marks: list[Markup]) -> Markup:
    chart = tag("svg", _time_axis(total, height), marks, height=height + _AXIS_HEIGHT)
    return tag("div", labels, tag("div", chart, class_="scroll"), id=name, class_="over-time")


def timeline_chart(timeline: Timeline, mark: Mark) -> Markup:
    total = timeline.seconds or 1e-6
    marks = [
        mark(
            timing.name,
            tag("rect", **_across(start, end, total), y=thread * _LANE_HEIGHT + 2, height=22),
            f"{time_text(end - start)}\n{timing.source}",
        )
        for timing, thread, start, end in timeline.work
    ]
    labels = tag("div", (tag("div", lane) for lane in timeline.lanes), class_="lanes")
    return _over_time("timeline", labels, total, len(timeline.lanes) * _LANE_HEIGHT, marks)


def arena_chart(timeline: Timeline, mark: Mark) -> Markup:
    total, marks = timeline.seconds or 1e-6, []
    size = max((sum(block) for work in timeline.work for block in work.timing.arena), default=0)
    if not size:
        return tag("p", "This call keeps nothing between its kernels.", id="arena")
    for command in timeline.commands:
        timing = command[0].timing
        span = _across(min(w.start for w in command), max(w.end for w in command), total)
        for offset, length in dict.fromkeys(timing.arena):
            top, height = (1 - (offset + length) / size) * _ARENA_HEIGHT, length / size
            shape = tag("rect", **span, y=top, height=max(height * _ARENA_HEIGHT - 1, 1.0))
            marks.append(mark(timing.name, shape, f"{byte_text(length)} at offset {offset:,}"))
    labels = tag("div", tag("div", byte_text(size)), tag("div", "0"), class_="offsets")
    return _over_time("arena", labels, total, _ARENA_HEIGHT, marks)


class _LogAxis:
    """Whole decades around some values."""

    def __init__(self, values: Sequence[float], start: float, end: float) -> None:
        self._first = math.floor(math.log10(min(values) / 1.2))
        self._last = math.ceil(math.log10(max(values) * 1.2))
        self._start, self._end = start, end
        self.ticks = [10.0**power for power in range(self._first, self._last + 1)]

    def __call__(self, value: float) -> float:
        share = (math.log10(value) - self._first) / (self._last - self._first)
        return self._start + share * (self._end - self._start)


class _LinearAxis:
    """From zero to past some value."""

    def __init__(self, most: float, start: float, end: float) -> None:
        step = math.ceil(most / 1.5) / 5
        self.ticks = [step * number for number in range(math.floor(1.05 * most / step) + 2)]
        self._start, self._end = start, end

    def __call__(self, value: float) -> float:
        return self._start + value / self.ticks[-1] * (self._end - self._start)


def roofline_chart(
    kernels: Sequence[Mapping[str, Any]],
    peak_flops: float | None,
    bandwidths: Mapping[str, float],
    mark: Mark,
) -> Markup:
    points = [
        (row, row["operations"] / row["bytes"], row["operations"] / row["seconds"] / 1e9)
        for row in kernels
        if row["operations"] and row["bytes"] and row["seconds"]
    ]
    if not points:
        return tag("p", "No kernel sums products.", id="roofline")
    peaks = [peak_flops / 1e9] if peak_flops else []
    ridges = [peak * 1e9 / rate for peak in peaks for rate in bandwidths.values()]
    x = _LogAxis([point[1] for point in points] + ridges, _LEFT, _WIDTH - _MARGIN)
    y = _LogAxis([point[2] for point in points] + peaks, _HEIGHT - _BOTTOM, _MARGIN)
    total = sum(row["seconds"] for row in kernels)
    marks = [
        mark(
            row["name"],
            tag("circle", cx=x(ratio), cy=y(rate), r=3 + 16 * math.sqrt(row["seconds"] / total)),
            f"{rate:.1f} GFLOP/s at {ratio:.1f} FLOP/byte",
        )
        for row, ratio, rate in points
    ]
    roofs = [_roofs(x, y, peak, bandwidths) for peak in peaks]
    return tag(
        "svg",
        _grid(x, y, "FLOP per byte", "GFLOP/s"),
        roofs,
        marks,
        id="roofline",
        viewBox=f"0 0 {_WIDTH} {_HEIGHT}",
    )


def trade_off_chart(points: Sequence[tuple[str, float, float, bool]], bound: float) -> Markup:
    """A point has a name, an error, a time and whether it is chosen. Exact ones lie at the edge."""
    errors = [error for _, error, _, _ in points if 0 < error < math.inf]
    x = _LogAxis([bound / 3, bound, *errors], _LEFT, _WIDTH - _MARGIN)
    y = _LinearAxis(max(ratio for _, _, ratio, _ in points), _HEIGHT - _BOTTOM, _MARGIN)
    marks = [
        tag("line", x1=x(bound), x2=x(bound), y1=_MARGIN, y2=y(0), class_="bound"),
        tag("text", f"bound, {bound:g}", x=x(bound) + 6, y=y(0) - 6),
    ]
    for name, error, ratio, is_chosen in points:
        at, tooltip = x(min(max(error, x.ticks[0]), x.ticks[-1])), f"{name}: error {error:.3g}"
        size, colour = (8, "c2") if is_chosen else (5, "c0" if error <= bound else "other")
        shape = {"cx": at, "cy": y(ratio), "r": size, "class_": colour}
        marks.append(tag("circle", tag("title", f"{tooltip}, time {ratio:.2f}"), **shape))
        if is_chosen or not name.startswith("mixed"):
            marks.append(tag("text", name, x=at, y=y(ratio) - 12, text_anchor="middle"))
    grid = _grid(x, y, "relative error", "time over f32's")
    return tag("svg", grid, marks, id="trade-off", viewBox=f"0 0 {_WIDTH} {_HEIGHT}")


def _grid(x: _LogAxis, y: _LogAxis | _LinearAxis, across: str, up: str) -> Iterator[Markup]:
    bottom = _HEIGHT - _BOTTOM
    for tick in x.ticks:
        yield tag("line", x1=x(tick), x2=x(tick), y1=_MARGIN, y2=bottom, class_="grid")
        yield tag("text", f"{tick:g}", x=x(tick), y=bottom + 16, text_anchor="middle")
    for tick in y.ticks:
        yield tag("line", x1=_LEFT, x2=_WIDTH - _MARGIN, y1=y(tick), y2=y(tick), class_="grid")
        yield tag("text", f"{tick:g}", x=_LEFT - 6, y=y(tick) + 4, text_anchor="end")
    yield tag("text", across, x=_WIDTH // 2, y=_HEIGHT - 4, text_anchor="middle")
    turned = f"translate(12 {bottom // 2}) rotate(-90)"
    yield tag("text", up, transform=turned, text_anchor="middle")


def _roofs(
    x: _LogAxis, y: _LogAxis, peak: float, bandwidths: Mapping[str, float]
) -> Iterator[Markup]:
    right = x.ticks[-1]
    ridge = min((peak * 1e9 / rate for rate in bandwidths.values()), default=x.ticks[0])
    yield tag("text", f"peak, {peak:.0f} GFLOP/s", x=x(ridge) + 6, y=y(peak) - 6)
    for name, bandwidth in bandwidths.items():
        slope = bandwidth / 1e9
        left = max(x.ticks[0], y.ticks[0] / slope)
        corners = [(left, left * slope), (peak / slope, peak), (right, peak)]
        path = " ".join(f"{x(ratio):.1f},{y(rate):.1f}" for ratio, rate in corners)
        yield tag("polyline", points=path, class_="roof")
        angle = math.degrees(math.atan2(y(10) - y(1), x(10) - x(1)))
        along = f"translate({x(left):.1f} {y(left * slope):.1f}) rotate({angle:.1f})"
        yield tag("text", f"{name}, {slope:.0f} GB/s", transform=along, x=14, y=-5)
