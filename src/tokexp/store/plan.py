"""What a sweep is to run. The plan is on disk before the first job starts, so any later death can be resumed."""

import secrets
from datetime import UTC, datetime
from pathlib import Path
from typing import Self

from pydantic import Field, ValidationError

from tokexp.errors import InputError
from tokexp.files import write_text
from tokexp.limits import MAX_JOBS
from tokexp.settings import Settings
from tokexp.settings.section import Section
from tokexp.store import layout


def new_name() -> str:
    return f"{datetime.now(UTC):%Y%m%d-%H%M%S}-{secrets.token_hex(3)}"


def require_job_count(count: int) -> None:
    if count > MAX_JOBS:
        raise InputError(f"This sweep has more than {MAX_JOBS:,} jobs, the limit. Sweep fewer values, or split it.")


class Job(Section):
    folder: str
    settings: Settings
    sweep: str  # the name that groups it in wandb; a single run has its own
    number: int | None = None
    swept_keys: list[str] = []  # noqa: RUF012
    data_fingerprint: dict[str, str] | None = None  # what the other jobs of its sweep read
    may_use_cache: bool = True
    # Set where jobs run side by side, which disturbs their timings: the cores that threads=null then stands for.
    core_share: int | None = None

    @property
    def must_train(self) -> bool:
        return "threads" in self.swept_keys


class GridPoint(Section):
    settings: Settings
    # The keys that the user set. They outlast a change of group when a resume adds points.
    chosen_keys: list[str] = []  # noqa: RUF012


class Plan(Section):
    format_version: int = layout.FORMAT_VERSION
    name: str = Field(default_factory=new_name)
    launcher: str = "basic"
    may_use_cache: bool = True
    swept_keys: list[str]
    points: list[GridPoint] = Field(min_length=1, max_length=MAX_JOBS)  # by job number

    def job(self, folder: Path, number: int, data_fingerprint: dict[str, str] | None = None) -> Job:
        return Job(
            folder=str(folder / str(number)),
            settings=self.points[number].settings,
            sweep=self.name,
            number=number,
            swept_keys=self.swept_keys,
            may_use_cache=self.may_use_cache,
            data_fingerprint=data_fingerprint,
        )

    def save(self, folder: Path) -> None:
        write_text(
            folder / layout.PLAN,
            self.model_copy(update={"format_version": layout.FORMAT_VERSION}).model_dump_json() + "\n",
        )

    @classmethod
    def load(cls, folder: Path) -> Self:
        path = folder / layout.PLAN
        if not path.exists():
            raise InputError(
                f"{folder} holds no sweep: it has no {layout.PLAN}. Give the folder that `tokexp -m` made."
            )
        try:
            return cls.model_validate(layout.read_versioned(path))
        except ValidationError as invalid:
            error = invalid.errors()[0]
            raise layout.damaged(path, f"{'.'.join(map(str, error['loc']))}: {error['msg']}") from None
