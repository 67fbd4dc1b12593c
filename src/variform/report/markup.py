"""HTML and SVG elements. Text is escaped unless it came from here."""

from collections.abc import Iterable, Mapping
from html import escape
from importlib.resources import files
from string import Template


class Markup(str):
    """Text that is already HTML."""


Content = str | Iterable["Content"]


def tag(name: str, *children: Content, **attributes: object) -> Markup:
    """An underscore in an attribute's name is a dash, or nothing at the end."""
    written = "".join(
        f' {key.rstrip("_").replace("_", "-")}="{escape(_value(value))}"'
        for key, value in attributes.items()
    )
    return Markup(f"<{name}{written}>{render(children)}</{name}>")


def render(content: Content) -> str:
    if isinstance(content, str):
        return content if isinstance(content, Markup) else escape(content, quote=False)
    return "".join(map(render, content))


def facts(values: Mapping[str, str]) -> list[Markup]:
    return [tag("div", tag("dt", name), tag("dd", value)) for name, value in values.items()]


def fill(name: str, parts: Mapping[str, Content]) -> str:
    """A page from a template in this package. The frame around it takes a title and a summary."""
    frame, body = (files(__package__).joinpath(n).read_text("utf-8") for n in ("frame.html", name))
    template = Template(frame.replace("$body", body))
    return template.substitute({key: render(part) for key, part in parts.items()})


def _value(value: object) -> str:
    return f"{value:.2f}" if isinstance(value, float) else str(value)
