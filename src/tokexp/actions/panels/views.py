"""How the report shows actions and cells."""

from tokexp.actions.panels.distortion import rate_distortion
from tokexp.actions.panels.learning import learning
from tokexp.actions.panels.samples import sample_panels
from tokexp.report.answer import SAME_ERROR
from tokexp.report.results import Dataset
from tokexp.report.view import Figure, View

_COMPRESSION = [Figure("compression", "compression", " (atoms per token)")]
_BY_SET = [Figure("tokens_per_step", "tokens per step")]


def _caveats(dataset: Dataset) -> list[str]:
    errors = [error.mean for setting in dataset.settings if (error := setting.spread(f"{dataset.split}/rmse"))]
    if errors and "data.path" in dataset.keys:
        return ["Each training set has its own normalised units, so compare errors by the metrics rmse_units_dim_<n>."]
    if errors and max(errors) > min(errors) * SAME_ERROR:
        return ["The settings differ in their error, and a larger error saves tokens: compare them at equal error."]
    return []


CELLS = View("step", _COMPRESSION, by_set=_BY_SET, sample_panels=sample_panels)
ACTIONS = View(
    "step",
    _COMPRESSION,
    by_set=_BY_SET,
    errors=[Figure("rmse", "RMSE"), Figure("max_error", "largest error")],
    error_note="Errors are in normalised units, unless their name has _units.",
    caveats=_caveats,
    sections=[learning, rate_distortion],
    sample_panels=sample_panels,
)
