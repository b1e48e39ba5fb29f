"""The programs in the manual."""

import re
from pathlib import Path

_PAGE = Path(__file__).resolve().parents[3] / "docs/python.md"
_PROGRAMS = re.findall(r"^```python\n(.*?)^```", _PAGE.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)

WITH_PYTORCH = [it for it in _PROGRAMS if "import torch" in it]
WITH_NUMPY = [it for it in _PROGRAMS if it not in WITH_PYTORCH]
