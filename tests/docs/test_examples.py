"""Runs each page's `python` and `bash` blocks in order. Those fenced `py` or `sh` are not run."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
BLOCK = re.compile(r"^```(python|bash)\n(.*?)^```", re.DOTALL | re.MULTILINE)
RUN_ELSEWHERE = "writing-a-shortcut.md"
PAGES = [
    page
    for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md")))
    if BLOCK.search(page.read_text()) and page.name != RUN_ELSEWHERE
]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_the_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    text, names = page.read_text(), {"__name__": "__main__"}
    for block in BLOCK.finditer(text):
        language, code = block.groups()
        if language == "bash":
            ran = subprocess.run(["bash", "-e", "-c", code], capture_output=True, text=True)
            assert ran.returncode == 0, code + ran.stderr
        else:
            lines_above = "\n" * text.count("\n", 0, block.start(2))
            exec(compile(lines_above + code, page, "exec"), names)
