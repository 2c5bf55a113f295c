"""Sphinx settings. The source folder is the repository's root, so links work there and here."""

import shutil
import sys
import tomllib
from pathlib import Path

from sphinx.application import Sphinx

HERE = Path(__file__).resolve().parent
ROOT = HERE.parent.parent
sys.path.insert(0, str(HERE))

project = "cmikeras"
release = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]["version"]
extensions = ["myst_nb", "api_pages"]

root_doc = "README"
include_patterns = ["README.md", "CHANGELOG.md", "docs/*.md", "docs/api/*.md", "notebooks/*.ipynb"]
exclude_patterns = [".*", "build", "dist", "**/.ipynb_checkpoints"]

myst_heading_anchors = 4
myst_enable_extensions = ["dollarmath"]
nb_execution_mode = "off"
nb_merge_streams = True
smartquotes = False  # It would turn the two hyphens of an option into a dash.
maximum_signature_line_length = 80
toc_object_entries_show_parents = "hide"

html_theme = "furo"
html_title = f"cmikeras {release}"
html_static_path = ["static"]
html_css_files = ["manual.css"]
html_copy_source = False
html_show_copyright = False


def add_navigation(app: Sphinx, name: str, source: list[str]) -> None:
    """Append navigation.toml to the README. A page that it omits closes the guides."""
    if name != root_doc:
        return
    app.env.note_dependency(HERE / "navigation.toml")
    sections = tomllib.loads((HERE / "navigation.toml").read_text("utf-8"))
    listed = {page for pages in sections.values() for page in pages}
    present = {f"docs/{path.stem}" for path in ROOT.glob("docs/*.md")}
    sections["Guides"] += sorted(present - listed)
    for caption, pages in sections.items():
        lines = ["", "```{toctree}", ":hidden:", ":glob:", f":caption: {caption}", *pages, "```"]
        source[0] += "\n".join(lines) + "\n"


def add_index_page(app: Sphinx, error: Exception | None) -> None:
    if error is None:
        shutil.copy(app.outdir / "README.html", app.outdir / "index.html")


def setup(app: Sphinx) -> None:
    app.connect("source-read", add_navigation)
    app.connect("build-finished", add_index_page)
