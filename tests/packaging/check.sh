#!/usr/bin/env bash
# Installs tokexp from a wheel, an sdist and git, and runs the demo from each outside the checkout.
# The wheel is kept in the folder that an argument names.
set -euo pipefail
kept="${1:+$(realpath --canonicalize-missing "$1")}"
checkout="$(cd "$(dirname "$0")/../.." && pwd)"
work="$(mktemp -d)"
trap 'rm -rf "$work"' EXIT
cd "$work"

"${PYTHON:-python3}" -m venv env
pip=(env/bin/python -m pip --quiet)
export PIP_CONSTRAINT="$checkout/constraints.txt" TOKEXP_CACHE_DIR="$work/cache"
"${pip[@]}" install build
env/bin/python -m build --sdist --outdir dist "$checkout" >build.log 2>&1 || { cat build.log; exit 1; }

run_demo() {
  rm -rf demo cache
  env/bin/tokexp -m experiment=demo hydra.sweep.dir=demo
  env/bin/python -c 'import tokexp; assert tokexp.load("demo/0").vocab_size > 0'
  test -s demo/report.html
  "${pip[@]}" uninstall --yes tokexp
}

# pip installs an sdist by building its wheel, so one compilation checks both. The folders lie as in the Makefile's
# build, so that ccache, if it is in use, knows the files.
mkdir source
tar --extract --file dist/tokexp-*.tar.gz --directory source --strip-components 1
CCACHE_BASEDIR="$PWD/source" "${pip[@]}" wheel --no-deps --wheel-dir dist --config-settings build-dir=build/sdist ./source
rm -rf source
[ -z "$kept" ] || install -D --target-directory "$kept" dist/tokexp-*.whl
"${pip[@]}" install --no-compile dist/tokexp-*.whl
run_demo

# Without OpenMP, as with Apple's compiler. Unoptimised, which compiles sooner.
"${pip[@]}" install --no-cache-dir --config-settings cmake.define.CMAKE_DISABLE_FIND_PACKAGE_OpenMP=ON \
  --config-settings cmake.build-type=None --config-settings cmake.define.CMAKE_UNITY_BUILD=ON "git+file://$checkout"
run_demo 2>&1 | tee git.log
grep -q "built without OpenMP" git.log
grep -q "\"git_commit\": \"$(git -C "$checkout" rev-parse HEAD)\"" demo/0/provenance.json
