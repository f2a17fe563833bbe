"""Where the shipped YAML files are: inside an installed wheel, or at the top of an editable checkout."""

from pathlib import Path

_PACKAGE = Path(__file__).parent
_ROOT = _PACKAGE if (_PACKAGE / "conf").is_dir() else _PACKAGE.parent.parent

CONF = _ROOT / "conf"
EXPERIMENTS = _ROOT / "experiments"
