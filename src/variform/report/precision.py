"""The page of `variform tune --max-error --report`: time against error, and the layers."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from variform.report.charts import trade_off_chart
from variform.report.markup import Markup, facts, fill, tag

if TYPE_CHECKING:
    from variform.tuning.precision import LayerReport, PrecisionReport

BUILD_COLUMNS = "build", "time over f32's", "held-out error", "fitted error", ""
LAYER_COLUMNS = "layer", "precision", "share of f32's time", "its error in 8 bits"


def build_rows(report: "PrecisionReport") -> Iterator[tuple[str, ...]]:
    for each in sorted(report.builds, key=lambda build: -build.ratio):
        is_over = not max(each.error, each.fitted_error) <= report.max_error
        verdict = "chosen" if each.is_chosen else "over the bound" * is_over
        errors = f"{each.error:.3g}", f"{each.fitted_error:.3g}"
        yield each.name, f"{each.ratio:.2f}", *errors, verdict


def layer_row(layer: "LayerReport") -> tuple[str, ...]:
    error = "" if layer.error is None else f"{layer.error:.2g}"
    return " ".join(layer.source.split()), layer.precision, f"{layer.share:.1%}", error


def is_wide(layer: "LayerReport") -> bool:
    return "int" not in layer.precision


def render_precision_page(title: str, device: str, report: "PrecisionReport") -> str:
    chosen = next(each for each in report.builds if each.is_chosen)
    summary = {
        "time over f32's": f"{chosen.ratio:.2f}",
        f"error, of at most {report.max_error:g}": f"{chosen.error:.3g}",
        "layers that stayed wide": f"{sum(map(is_wide, report.layers))} of {len(report.layers)}",
        "samples held out": f"{report.held_out} of {report.samples}",
        "device": device,
    }
    points = [(each.name, each.error, each.ratio, each.is_chosen) for each in report.builds]
    builds = [_row(row, row[-1] == "chosen") for row in build_rows(report)]
    layers = [_row(layer_row(each), is_wide(each)) for each in report.layers]
    return fill(
        "precision.html",
        {
            "title": title,
            "summary": facts(summary),
            "chart": trade_off_chart(points, report.max_error),
            "builds": [tag("tr", (tag("th", name) for name in BUILD_COLUMNS)), builds],
            "layers": [tag("tr", (tag("th", name) for name in LAYER_COLUMNS)), layers],
        },
    )


def _row(cells: tuple[str, ...], is_marked: bool) -> Markup:
    return tag("tr", (tag("td", cell) for cell in cells), class_="chosen" if is_marked else "")
