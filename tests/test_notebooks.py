import ast
import json
import re
from pathlib import Path

import pytest

NOTEBOOKS = sorted((Path(__file__).parent.parent / "notebooks").glob("*.ipynb"))
METHOD_NOTEBOOKS = [
    path for path in NOTEBOOKS if "02" <= path.name[:2] <= "06" or path.name[:2] == "09"
]


def each(paths):
    return pytest.mark.parametrize("path", paths, ids=lambda path: path.stem)


def cells(path, kind=None):
    found = json.loads(path.read_bytes())["cells"]
    return [cell for cell in found if kind in (None, cell["cell_type"])]


def source(path, kind):
    return "\n".join("".join(cell["source"]) for cell in cells(path, kind))


@each(NOTEBOOKS)
def test_a_notebook_is_stored_as_one_clean_run(path):
    """nbval passes a cell that was never executed, whatever it prints."""
    code = cells(path, "code")
    assert [cell["execution_count"] for cell in code] == list(range(1, len(code) + 1))
    for output in (output for cell in code for output in cell["outputs"]):
        assert output["output_type"] != "error"
        text = "".join(output.get("text") or output["data"].get("text/plain", ""))
        assert not re.search(r"(?<![\w.])/(tmp|home|root|work|Users)/", text)


@each(NOTEBOOKS)
def test_a_notebook_opens_on_a_hosted_kernel(path):
    assert "%pip install" in "".join(cells(path)[0]["source"])
    assert not re.search(r"""["'](\.\./|results/|notebooks/)""", source(path, "code"))


@each(METHOD_NOTEBOOKS)
def test_the_method_comes_before_any_sweep_or_stored_table(path):
    shown = re.split(r"experiments\.(?:run|sweep|stored)\(", source(path, "code"))[0]
    assert re.search(r"keras\.(Model|Sequential)\(", shown) and ".fit(" in shown
    assert "For your own data" in "".join(cells(path)[-1]["source"])


@each(METHOD_NOTEBOOKS)
def test_asserts_are_few_and_about_what_was_just_trained(path):
    code = source(path, "code")
    lines = [line for line in code.splitlines() if line.strip()]
    asserts = [node for node in ast.walk(ast.parse(code)) if isinstance(node, ast.Assert)]
    assert 0 < sum(node.end_lineno - node.lineno + 1 for node in asserts) < 0.08 * len(lines)
    assert "assert " not in code.partition("experiments.stored(")[2]
