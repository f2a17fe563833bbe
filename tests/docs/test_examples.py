"""The manual's python and bash blocks run, page by page and in order, each page in an empty folder.

So do those of the first release's manual, since programs written from it must keep working.
"""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tokexp.settings.schema import user_keys

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
BLOCK = re.compile(r"^```(python|bash)\n(.*?)^```", re.MULTILINE | re.DOTALL)
FIRST_RELEASE = "2ea044e"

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


def run_examples(blocks, folder):
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    command = [sys.executable, "-c", RUNNER]
    done = subprocess.run(
        command, input=json.dumps(blocks), cwd=folder, env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr


def git(*arguments):
    return subprocess.run(["git", "-C", ROOT, *arguments], capture_output=True, check=True).stdout.decode()


def released_pages():
    try:
        found = git("grep", "--name-only", "-E", "^```(python|bash)", FIRST_RELEASE, "--", "README.md", "docs")
    except (OSError, subprocess.CalledProcessError):
        return [pytest.param(None, marks=pytest.mark.skip(f"commit {FIRST_RELEASE} is not in this checkout"))]
    return [line.partition(":")[2] for line in found.splitlines()]


@pytest.mark.slow
@pytest.mark.parametrize("page", [page for page in PAGES if BLOCK.search(page.read_text())], ids=name)
def test_examples_run(page, tmp_path):
    run_examples(BLOCK.findall(page.read_text()), tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("page", released_pages())
def test_the_first_releases_examples_run(page, tmp_path):
    released = BLOCK.findall(git("show", f"{FIRST_RELEASE}:{page}"))
    current = iter(BLOCK.findall((ROOT / page).read_text()) if (ROOT / page).exists() else [])
    if all(block in current for block in released):
        pytest.skip("today's page has the same examples, in the same order")
    run_examples(released, tmp_path)


@pytest.mark.parametrize("page", PAGES, ids=name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:)([^)#\s]+)[^)]*\)", re.sub(r"(?s)```.*?```|`[^`\n]*`", "", page.read_text()))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_config_page_lists_every_key():
    page = (ROOT / "docs" / "config.md").read_text()
    assert [key for key in user_keys() if f"`{key}`" not in page] == []
