"""What wandb has got of a run folder. The receipt is written last, so a job without one is logged anew."""

from typing import Self

import xxhash
from pydantic import ValidationError

from tokexp.files import write_text
from tokexp.settings.section import Section
from tokexp.store import layout
from tokexp.store.run import Run

FOLDER = "wandb"  # the SDK's own choice, below the folder that it is given
BIAS_FILES = "bias/[!.]*/*"  # not those of an estimate that is still being written
_FILE = "tokexp.json"


class Upload(Section):
    server: str
    entity: str
    project: str
    url: str
    results: str  # the digest of what the server got


class Receipt(Section):
    format_version: int = layout.FORMAT_VERSION
    run_id: str
    results: str
    upload: Upload | None = None  # the last one, which later offline runs keep

    @classmethod
    def of(cls, run: Run) -> Self | None:
        try:
            return cls.model_validate_json((run.folder / FOLDER / _FILE).read_bytes())
        except (OSError, ValidationError):
            return None

    def is_current(self, run: Run) -> bool:
        return self.results == results_digest(run)

    def save(self, run: Run) -> None:
        write_text(run.folder / FOLDER / _FILE, self.model_dump_json(indent=1) + "\n")


def earlier_place(run: Run) -> dict[str, str]:
    """The wandb settings that lead to the run's upload, if it has one: `tokexp sync` may have sent it elsewhere."""
    upload = receipt.upload if (receipt := Receipt.of(run)) else None
    return {"entity": upload.entity, "project": upload.project} if upload else {}


def run_id(run: Run) -> str:
    """The same for every attempt at a job and every copy of its folder, so that the server holds it once."""
    return xxhash.xxh3_64_hexdigest(f"{run.sweep_name}/{run.number}".encode())


def results_digest(run: Run) -> str:
    """Changes when a failed job is run again, or a bias estimate is added."""
    outcome = run.folder / (layout.METRICS if run.status == "finished" else layout.FAILURE)
    paths = [outcome, *sorted(run.folder.glob(BIAS_FILES))]
    return xxhash.xxh3_64_hexdigest(b"".join(path.read_bytes() for path in paths))
