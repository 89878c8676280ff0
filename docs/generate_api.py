"""Writes docs/api.md from the NumPy-style docstrings of the names in `avgrl.__all__`."""

import inspect
import re
from annotationlib import Format
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import avgrl

PAGE_PATH = Path(__file__).with_name("api.md")
_INTRODUCTION = """\
<!-- Generated from the docstrings by `python docs/generate_api.py`. Do not edit. -->
# API reference

Every public name of the `avgrl` package. [python.md](python.md) is the introduction."""
_FIRST_NAMES = ("analyze", "run", "tune", "compare", "envelope", "MDP", "Analysis", "Result")
"""The page starts with these names. The other exported names follow."""


def parse_docstring(definition: Any) -> dict[str, str]:
    """Return the docstring sections of `definition` by heading. The description's key is ""."""
    parts = ["", *re.split(r"\n\n([A-Z][\w ]+)\n-{3,}\n", inspect.getdoc(definition) or "")]
    return dict(zip(parts[::2], parts[1::2], strict=True))


def parse_entries(section: str) -> list[tuple[str, str, str]]:
    """Return the (names, type, description) of each entry in `section`."""
    entries = re.findall(r"^(\S.*?)(?: : (.*))?$((?:\n    .*)*)", section, re.MULTILINE)
    return [(names, kind, " ".join(description.split())) for names, kind, description in entries]


def format_markdown(text: str) -> str:
    """Escape `text` outside its code spans, and convert paths under docs/ to links."""
    text = re.sub(r"(`.*?`)|([*|])", lambda match: match[1] or f"\\{match[2]}", text)
    return re.sub(r"docs/([\w-]+\.md)(#[\w-]+)?", r"[\1](\1\2)", text)


def format_signature(name: str, function: Callable[..., Any]) -> str:
    """Return a call of `name` with the parameters and defaults of `function`, without types."""
    signature = inspect.signature(function, annotation_format=Format.STRING)
    parameters = [
        parameter.replace(annotation=parameter.empty)
        for parameter in signature.parameters.values()
        if parameter.name != "self"
    ]
    return f"{name}{inspect.Signature(parameters)}"


def render_section(heading: str, section: str) -> str:
    """Return the docstring `section` as a code block, a table or a paragraph, by `heading`."""
    if heading == "Examples":
        return f"```pycon\n{section}\n```"
    entries = [list(map(format_markdown, entry)) for entry in parse_entries(section)]
    if heading in ("Parameters", "Attributes"):
        rows = [
            f"| `{names.replace(', ', '`, `')}` | {kind} | {description} |"
            for names, kind, description in entries
        ]
        header = f"| {heading.lower().removesuffix('s')} | type | description |"
        return "\n".join([header, "| --- | --- | --- |", *rows])
    return "\n\n".join(
        f"**{heading.capitalize()}** `{names}`. {description or kind}"
        for names, kind, description in entries
    )


def render_definition(name: str) -> Iterator[str]:
    """Yield the Markdown blocks that document the exported `name`."""
    definition = getattr(avgrl, name)
    sections = parse_docstring(definition)
    yield f"## {name}"
    if "Parameters" in sections:
        yield f"`{format_signature(f'avgrl.{name}', definition)}`"
    yield format_markdown(sections.pop(""))
    examples = sections.pop("Examples")
    for heading, section in sections.items():
        yield render_section(heading, section)
    rows = []
    for method_name in vars(definition) if inspect.isclass(definition) else ():
        method = getattr(definition, method_name)
        is_method = inspect.isfunction(method) or inspect.ismethod(method)
        if is_method and not method_name.startswith("_"):
            description = format_markdown(" ".join(parse_docstring(method)[""].split()))
            prefix = f"{name}." if inspect.ismethod(method) else ""  # a class method
            rows.append(f"| `{format_signature(prefix + method_name, method)}` | {description} |")
    if rows:
        yield "\n".join(["| method | description |", "| --- | --- |", *rows])
    yield render_section("Examples", examples)


def render_page() -> str:
    """Return the content of docs/api.md."""
    names = dict.fromkeys([*_FIRST_NAMES, *avgrl.__all__])
    blocks = [block for name in names for block in render_definition(name)]
    return "\n\n".join([_INTRODUCTION, *blocks]) + "\n"


if __name__ == "__main__":
    PAGE_PATH.write_text(render_page(), encoding="utf-8", newline="\n")
