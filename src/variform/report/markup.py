"""HTML and SVG elements. Text is escaped unless it came from here."""

from collections.abc import Iterable
from html import escape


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


def _value(value: object) -> str:
    return f"{value:.2f}" if isinstance(value, float) else str(value)
