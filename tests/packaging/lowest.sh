#!/usr/bin/env bash
# Runs the quick tests on a wheel, beside the lowest version that pyproject.toml allows of each dependency.
#
#   lowest.sh WHEEL [PYTEST_ARG...]
#
# It needs uv, and Python 3.11 (PYTHON), since the oldest releases have no wheels for the newest Pythons.
set -euo pipefail
wheel="$(realpath "${1:?Name a wheel of tokexp.}")"
shift
cd "$(dirname "$0")/../.."
export VIRTUAL_ENV="$PWD/build/lowest" UV_NO_PROGRESS=1

uv venv --quiet --clear --python "${PYTHON:-3.11}" "$VIRTUAL_ENV"
uv pip compile --quiet --python "$VIRTUAL_ENV" --resolution lowest-direct --no-annotate --no-header \
  --extra all --group transformers pyproject.toml >"$VIRTUAL_ENV/lowest.txt"
# The test tools have no lower bounds: they take the newest versions that fit.
uv pip install --quiet --requirements "$VIRTUAL_ENV/lowest.txt" --group test "$wheel"
paste -sd ' ' "$VIRTUAL_ENV/lowest.txt"

pytest=("$VIRTUAL_ENV/bin/python" -m pytest -q)
[ $# -eq 0 ] || exec "${pytest[@]}" "$@"
"${pytest[@]}" --numprocesses auto --maxprocesses 8 -m "not slow"
# wandb changes most between releases.
"${pytest[@]}" --numprocesses auto --maxprocesses 8 -m slow tests/tracking
