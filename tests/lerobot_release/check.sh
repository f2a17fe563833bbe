#!/usr/bin/env bash
# Runs exports through the released LeRobot: its pi0_fast pipelines, its checkpoints and its detokenizer.
#
#   check.sh DATASET
#
# DATASET is a local LeRobot folder with meta/stats.json, and with an observation.state as wide as its action.
# The tokexp on PATH trains and exports. LeRobot runs in LEROBOT_PYTHON, which needs no tokexp; if that is unset,
# micromamba makes an environment in build/lerobot.
set -euo pipefail
dataset="$(realpath "${1:?Name a LeRobot dataset folder.}")"
here="$(dirname "$(realpath "$0")")"

if [ -z "${LEROBOT_PYTHON:-}" ]; then
  prefix="$here/../../build/lerobot"
  LEROBOT_PYTHON="$prefix/bin/python"
  # conda-forge's PyTorch for CPUs is gigabytes smaller than PyPI's.
  [ -x "$LEROBOT_PYTHON" ] || micromamba create -q -y -p "$prefix" -c conda-forge python=3.12 pip pytorch-cpu 'torchvision=*=cpu*'
  "$LEROBOT_PYTHON" -m pip install --quiet 'lerobot[pi]==0.7.1'
fi

work="$(mktemp -d)"
trap 'rm -rf "$work"' EXIT
cd "$work"
export HF_HUB_OFFLINE=1 HF_MODULES_CACHE="$work/modules"
python "$here/prepare.py" "$dataset"
"$LEROBOT_PYTHON" "$here/run.py" "$dataset"
