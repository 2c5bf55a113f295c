"""The manual's code blocks, and the examples in the docstrings of public names.

A page's Python blocks and `cmikeras` commands run in order, in an empty folder. A block that needs
the reader's own files or a download follows a comment `<!-- not run: why -->`. It is only checked,
as are the blocks on the pages of results.
"""

import ast
import builtins
import doctest
import functools
import inspect
import re
import shlex
from pathlib import Path
from typing import NamedTuple

import pytest

import cmikeras
from cmikeras import cli

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
FENCED = re.compile(r"^(<!-- not run: .+ -->\n+)?```(\w*)\n((?s:.*?))^```$", re.MULTILINE)
SHELLS = ("sh", "bash")
SHORT = {"model.compile": {"run_eagerly": True}, "model.fit": {"epochs": 1, "steps_per_epoch": 2}}


class Block(NamedTuple):
    language: str
    code: str
    runs: bool


def blocks(page):
    is_results = page.stem.startswith("results") or page.stem == "performance"
    return [
        Block(language, code, runs=not mark and not is_results)
        for mark, language, code in FENCED.findall(page.read_text("utf-8"))
        if language in ("python", *SHELLS)
    ]


def commands(block):
    """The arguments of each `cmikeras` command."""
    lines = block.code.replace("\\\n", " ").splitlines()
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("cmikeras ")]


def each_page(wanted):
    pages = [page for page in PAGES if any(map(wanted, blocks(page)))]
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.stem)


def shortened(code):
    """Train for two eager steps. The calls are under test, and compiling them takes seconds."""
    tree = ast.parse(code)
    for node in ast.walk(tree):
        options = SHORT.get(ast.unparse(node.func), {}) if isinstance(node, ast.Call) else {}
        for name, value in options.items():
            node.keywords = [each for each in node.keywords if each.arg != name]
            node.keywords.append(ast.keyword(name, ast.Constant(value)))
    return ast.fix_missing_locations(tree)


@each_page(lambda block: block.runs and (block.language == "python" or commands(block)))
def test_a_page_runs_from_top_to_bottom(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    for block in blocks(page):
        if block.runs and block.language == "python":
            exec(compile(shortened(block.code), page.name, "exec"), names)
        elif block.runs:
            for arguments in commands(block):
                assert cli.main(arguments) == 0, arguments


@each_page(lambda block: not block.runs and block.language == "python")
def test_python_that_is_not_run_calls_what_exists(page):
    for block in blocks(page):
        if block.language != "python":
            continue
        for node in ast.walk(ast.parse(block.code, page.name)):
            name = ast.unparse(node.func) if isinstance(node, ast.Call) else ""
            if re.fullmatch(r"cmikeras(\.\w+)+", name):
                function = functools.reduce(getattr, name.split(".")[1:], cmikeras)
                keywords = {each.arg: each.value for each in node.keywords if each.arg}
                inspect.signature(function).bind_partial(*node.args, **keywords)


@each_page(lambda block: block.language in SHELLS)
def test_commands_have_known_options_and_name_scripts_that_exist(page):
    for block in blocks(page):
        if block.language in SHELLS:
            for arguments in commands(block):
                assert cli._parser().parse_args(arguments).command
            for script in re.findall(r"tests/[\w/]+\.py", block.code):
                assert (ROOT / script).is_file()


def public_names():
    """Each public object, and the names that a reader has from its module."""
    for name in cmikeras.__all__:
        found = getattr(cmikeras, name)
        if inspect.ismodule(found):
            for inner in found.__all__:
                yield f"{name}.{inner}", getattr(found, inner), found.__all__
        else:
            yield name, found, [name]


def undefined_names(code):
    used, defined = set(), set(dir(builtins))
    for node in ast.walk(ast.parse(code)):
        if isinstance(node, ast.Name):
            (used if isinstance(node.ctx, ast.Load) else defined).add(node.id)
        elif isinstance(node, ast.alias):
            defined.add(node.asname or node.name.partition(".")[0])
        elif isinstance(node, ast.arg):
            defined.add(node.arg)
        elif isinstance(node, ast.FunctionDef | ast.ClassDef):
            defined.add(node.name)
    return used - defined


def test_every_public_name_has_an_example_that_a_reader_can_run():
    """Doctest runs the examples among their module's private names, which a reader lacks."""
    faults = {}
    for name, found, neighbours in public_names():
        examples = doctest.DocTestParser().get_examples(inspect.getdoc(found) or "")
        code = "".join(example.source for example in examples)
        if not any(example.exc_msg is None for example in examples):
            faults[name] = "no example that succeeds"
        elif unknown := undefined_names(code) - {"keras", "ops", "np", "pd", *neighbours}:
            faults[name] = unknown
    assert not faults
