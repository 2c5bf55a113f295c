import json
import re
from pathlib import Path

import pytest

NOTEBOOKS = sorted((Path(__file__).parent.parent / "notebooks").glob("*.ipynb"))


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_a_notebook_is_stored_as_one_clean_run(path):
    """nbval passes a cell that was never executed, whatever it prints."""
    cells = [c for c in json.loads(path.read_bytes())["cells"] if c["cell_type"] == "code"]
    assert [cell["execution_count"] for cell in cells] == list(range(1, len(cells) + 1))
    for output in (output for cell in cells for output in cell["outputs"]):
        assert output["output_type"] != "error"
        text = "".join(output.get("text") or output["data"].get("text/plain", ""))
        assert not re.search(r"(?<![\w.])/(tmp|home|root|work|Users)/", text)
