"""A JSON list of episodes, each a list of steps, each a list of numbers."""

import json
from pathlib import Path

from tokexp.actions.options import ActionData
from tokexp.actions.readers.recording import Recording, from_episodes
from tokexp.errors import reading


def read(path: Path, data: ActionData) -> Recording:
    with reading(path, "a JSON list of episodes"):
        return from_episodes(json.loads(path.read_bytes()), str(path))
