"""The expected results in tests/golden."""

import json
from pathlib import Path

FOLDER = Path(__file__).parents[1] / "golden"
EXPECTED = json.loads((FOLDER / "expected.json").read_text())
PATTERNS = json.loads((FOLDER / "patterns.json").read_text())


def small_cases():
    return [json.loads(line) for line in (FOLDER / "small_cases.jsonl").read_text().splitlines()]
