"""Many runs from a few real ones, and the content of a page without a browser."""

import json
import os
import re
import shutil
from functools import cache

import yaml

from tokexp import compose
from tokexp.settings.flat import amend
from tokexp.store.run import Run

choice_values = cache(compose.choice_values)


def variant(run, folder, settings=None, metrics=None, **provenance):
    """A copy of `run` as job `folder.name` of a sweep over the keys of `settings`."""
    settings = settings or {}
    shutil.copytree(run.folder, folder, copy_function=os.link, ignore=lambda *_: ["metrics.json", "config.yaml"])
    (folder / "config.yaml").write_text(
        yaml.dump(
            amend(run.settings, settings, [], choice_values).model_dump(),
            Dumper=getattr(yaml, "CSafeDumper", yaml.SafeDumper),
        )
    )
    (folder / "metrics.json").write_text(json.dumps(run.metrics | (metrics or {})))
    record = run.provenance | {"job": int(folder.name), "swept_keys": list(settings)} | provenance
    replace(folder / "provenance.json", json.dumps(record).encode())
    return Run(folder)


def replace(path, content):
    """Copies share their files with the original, so none is written in place."""
    path.unlink()
    path.write_bytes(content)


def figures_of(page):
    return [json.loads(text) for text in re.findall(r'<script type="application/json">(.*?)</script>', page)]
