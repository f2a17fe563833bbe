"""The manual's python and bash blocks run, page by page and in order, each page in an empty folder."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tokexp.settings.compose import schema_keys

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
BLOCK = re.compile(r"^```(python|bash)\n(.*?)^```", re.MULTILINE | re.DOTALL)

# One interpreter a page, so that a block can use the names of those before it.
RUNNER = """
import json, subprocess, sys
names = {}
for language, code in json.load(sys.stdin):
    if language == "python":
        exec(compile(code, code.splitlines()[0], "exec"), names)
    else:
        subprocess.run(["bash", "-euo", "pipefail", "-c", code], check=True)
"""


def name(page):
    return str(page.relative_to(ROOT))


@pytest.mark.parametrize("page", [page for page in PAGES if BLOCK.search(page.read_text())], ids=name)
def test_examples_run(page, tmp_path):
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    blocks = json.dumps(BLOCK.findall(page.read_text()))
    done = subprocess.run(
        [sys.executable, "-c", RUNNER], input=blocks, cwd=tmp_path, env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize("page", PAGES, ids=name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:)([^)#\s]+)[^)]*\)", re.sub(r"(?s)```.*?```|`[^`\n]*`", "", page.read_text()))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_config_page_lists_every_key():
    page = (ROOT / "docs" / "config.md").read_text()
    assert [key for key, field in schema_keys() if field.description and f"`{key}`" not in page] == []
