"""Write docs/api from the docstrings. Griffe reads the source, so TensorFlow is never imported."""

import ast
import re
import textwrap
from pathlib import Path

import griffe
from sphinx.application import Sphinx

# Users get these from `compare`, `scan` and `load`, and never build them.
RETURNED = ("Comparison", "Scan", "Model")
SECTION = re.compile(r"^(Args|Attributes|Returns|Raises):\n((?:(?:    .*)?\n)+)", re.MULTILINE)
ENTRY = re.compile(r"^([\w*, ]+): ", re.MULTILINE)

Documented = griffe.Object | griffe.Alias


def section_markdown(match: re.Match[str]) -> str:
    title, body = match[1], textwrap.dedent(match[2])
    if title != "Returns":
        body = ENTRY.sub(r"- `\1`: ", body).replace("\n    ", "\n  ")
    return f"**{'Arguments' if title == 'Args' else title}**\n\n{body}\n"


def docstring_markdown(item: Documented) -> str:
    """Our docstrings are Markdown with Google's sections, and end with their example."""
    prose, prompt, example = item.docstring.value.partition("\n>>> ")
    text = SECTION.sub(section_markdown, prose + "\n")
    if prompt:
        text += f"\n**Example**\n\n```pycon\n>>> {example}\n```\n"
    return text


def signature(item: Documented) -> str:
    parts: list[str] = []
    for parameter in item.parameters:
        if parameter.name in ("self", "cls") or parameter.name.startswith("_"):
            continue
        is_starred = any(part.startswith("*") for part in parts)
        if parameter.kind is griffe.ParameterKind.keyword_only and not is_starred:
            parts.append("*")
        if parameter.kind is griffe.ParameterKind.var_positional:
            parts.append(f"*{parameter.name}")
        elif parameter.kind is griffe.ParameterKind.var_keyword:
            parts.append(f"**{parameter.name}")
        elif parameter.default is None:
            parts.append(parameter.name)
        else:
            parts.append(f"{parameter.name}={parameter.default}")
    return f"({', '.join(parts)})"


def entry(item: Documented, *, is_method: bool = False, is_returned: bool = False) -> str:
    body = docstring_markdown(item)
    if item.is_class:
        kind = "class"
        for name, member in item.all_members.items():
            if not name.startswith("_") and member.docstring:
                body += "\n" + entry(member, is_method=True)
    elif item.is_function:
        kind = "method" if is_method else "function"
    else:
        kind = "property"
    arguments = "" if kind == "property" or is_returned else signature(item)
    fence = "`" * (4 if is_method else 5)
    return f"{fence}{{py:{kind}}} {item.name}{arguments}\n\n{body}\n{fence}\n"


def page(module: griffe.Module, entries: list[str]) -> str:
    head = f"# {module.path}\n\n```{{py:module}} {module.path}\n```\n\n{module.docstring.value}\n"
    return "\n".join([head, *entries])


def public_names(module: griffe.Module) -> list[str]:
    """A module lists them in `__all__`, or imports them in the stub that lazy_loader reads."""
    if module.exports:
        return sorted(map(str, module.exports), key=str.lower)
    members = module.members.items()
    found = [name for name, each in members if each.is_alias and "._" in each.target_path]
    return sorted(found, key=str.lower)


def write_pages(app: Sphinx) -> None:
    package = griffe.load("cmikeras", search_paths=[app.srcdir], allow_inspection=False)
    homes = ast.literal_eval(str(package["_LAZY_NAMES"].value))
    entries = [
        entry(package[f"{homes[name]}.{name}"], is_returned=name in RETURNED)
        for name in sorted(homes, key=lambda name: name in RETURNED)
    ]
    pages = {"cmikeras": page(package, entries)}
    for name in ast.literal_eval(str(package["_LAZY_MODULES"].value)):
        module = package[name]
        pages[module.path] = page(module, [entry(module[each]) for each in public_names(module)])

    folder = Path(app.srcdir) / "docs" / "api"
    folder.mkdir(exist_ok=True)
    for name, text in pages.items():
        path = folder / f"{name}.md"
        if not path.exists() or path.read_text("utf-8") != text:  # Sphinx rebuilds by the times.
            path.write_text(text, "utf-8")


def setup(app: Sphinx) -> dict[str, bool]:
    app.connect("builder-inited", write_pages)
    return {"parallel_read_safe": True}
