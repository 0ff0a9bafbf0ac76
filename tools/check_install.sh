#!/usr/bin/env bash
# Installs the wheel, and the repository by its git URL, outside the checkout and runs the demo,
# first without the compiled backend and then with it.
set -euo pipefail
checkout=$(cd "$(dirname "$0")/.." && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

demo() {
    INTERP_CACHE_DIR=cache venv/bin/interp run --backend "$1" \
        "$checkout/models/digits_bilstm.tflite" "$checkout/models/digits_sample.npy"
}

python3 -m venv venv
venv/bin/pip wheel -q --no-deps "$checkout"
wheel=$(echo "$scratch"/tflite_interp-*-py3-none-any.whl)
sources=("file://$wheel")
# Older versions of pip want a host in a git URL.
[ -e "$checkout/.git" ] && sources+=("git+file://localhost$checkout")
for source in "${sources[@]}"; do
    venv/bin/pip install -q "tflite-interp @ $source"
    demo auto
    venv/bin/pip install -q "tflite-interp[jit] @ $source"
    demo jit
    venv/bin/pip uninstall -q -y tflite-interp llvmlite
done
