"""Point the links of the notebooks' HTML pages at each other and at the docs."""

import os
import re
import sys
from pathlib import Path

folder = Path(sys.argv[1])
root = Path(os.path.relpath(Path(__file__).resolve().parent.parent, folder.resolve())).as_posix()
for page in folder.glob("*.html"):
    text = re.sub(r'href="(\d\d_\w+)\.ipynb', r'href="\1.html', page.read_text("utf-8"))
    page.write_text(text.replace('href="../', f'href="{root}/'), "utf-8")
