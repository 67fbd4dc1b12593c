"""The page of `variform bench --report`. It loads nothing from anywhere else."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from variform.report.charts import arena_chart, roofline_chart, timeline_chart
from variform.report.listings import Listing
from variform.report.markup import Content, Markup, facts, fill, tag
from variform.report.timeline import Timeline
from variform.report.units import byte_text, rate_text, time_text
from variform.runtime.signature import shape_text

Row = Mapping[str, Any]

_COLOURS = 10
_NODE = re.compile(r"node .*? \((\w+), opset \d+\)")
_COLUMNS = "kernel", "runs", "time", "share", "GFLOP/s", "GB/s"


def render_page(
    title: str,
    measured: Row,
    variants: Sequence[Row],
    timeline: Timeline,
    listings: Mapping[str, Listing],
) -> str:
    """`measured` and `variants` are as `bench --profile --json` and `inspect --json` print them."""
    kernels = measured["kernels"]
    ranks = {row["name"]: rank for rank, row in enumerate(kernels)}

    def mark(name: str, shape: Markup, details: str) -> Markup:
        tooltip = tag("title", f"{name}: {details}")
        return tag("a", tooltip, shape, href=f"#kernel-{ranks[name]}", class_=_colour(ranks[name]))

    total = sum(row["seconds"] for row in kernels) or 1.0
    peaks = measured.get("peak_flops"), measured.get("peak_bandwidths", {})
    parts: dict[str, Content] = {
        "title": title,
        "summary": _summary(measured),
        "variants": [_variant(row, measured) for row in variants],
        "timeline": timeline_chart(timeline, mark),
        "arena": arena_chart(timeline, mark),
        "roofline": roofline_chart(kernels, *peaks, mark),
        "columns": [tag("span", name) for name in _COLUMNS],
        "kernels": [
            _kernel(row, rank, total, listings.get(row["name"], Listing({})))
            for rank, row in enumerate(kernels)
        ],
    }
    return fill("page.html", parts)


def _colour(rank: int) -> str:
    """The slowest kernels have a colour each."""
    return f"c{rank}" if rank < _COLOURS else "other"


def _summary(measured: Row) -> list[Markup]:
    shapes = (f"{name} {shape_text(shape)}" for name, shape in measured["shapes"].items())
    values = {
        f"median of {measured['calls']} calls": time_text(measured["median_seconds"]),
        "variant": measured["variant"],
        f"device {measured['device']}": measured["hardware"],
        "inputs": ", ".join(shapes) or "none",
    }
    return facts(values)


def _variant(row: Row, measured: Row) -> Markup:
    is_used = row["name"] == measured["variant"]
    verdict = row["devices"].get(measured["device"], f"is for the device {row['family']}")
    reasons = {
        ("picked", True): "chosen: the first whose condition holds",
        ("picked", False): "would be chosen, but --variant names another",
        ("can run", True): "chosen by --variant",
        ("can run", False): "can run, but a better one comes first",
    }
    reason = reasons.get((verdict, is_used), verdict)
    cells = row["name"], reason, ", ".join(row["condition"]) or "none", byte_text(row["size"])
    return tag("tr", (tag("td", cell) for cell in cells), class_="chosen" if is_used else "")


def _kernel(row: Row, rank: int, total: float, listing: Listing) -> Markup:
    operators = list(dict.fromkeys(_NODE.findall(row["sources"][0])))
    cells = [
        (tag("i", class_=_colour(rank)), row["name"], tag("small", ", ".join(operators))),
        str(row["dispatches"]),
        time_text(row["seconds"]),
        f"{row['seconds'] / total:.1%}",
        rate_text(row["operations"], row["seconds"]),
        rate_text(row["bytes"], row["seconds"]),
    ]
    sources = (
        "\n".join(node[0] for node in _NODE.finditer(text)) or text
        for text in dict.fromkeys(row["sources"])
    )
    texts = {"source nodes": "\n\n".join(sources), **listing.texts}
    return tag(
        "details",
        tag("summary", (tag("span", cell) for cell in cells), class_="columns"),
        tag(
            "div",
            (tag("section", tag("h3", name), tag("pre", text)) for name, text in texts.items()),
            tag("p", listing.problem) if listing.problem else "",
            class_="texts",
        ),
        id=f"kernel-{rank}",
        class_="kernel",
    )
