#!/usr/bin/env bash
# Runs the tests in conda-forge's Windows Python under Wine.
# Needs Debian's wine and wine64, micromamba and uv. Arguments go to pytest:
#     tools/check_windows.sh tests/cli
set -euo pipefail
cd "$(dirname "$0")/.."
windows=${WINDOWS_ROOT:-$PWD/build/windows}
python=3.11 # Later ones ask Windows about the system in a way that Wine 8 lacks.

if [ ! -d "$windows/python" ]; then
    micromamba create -q -y -p "$windows/python" --platform win-64 \
        --override-channels -c conda-forge "python=$python"
fi
# Newer builds of these Rust packages need bcryptprimitives.dll, which Wine 8 lacks.
uv pip install -q --target "$windows/python/Lib/site-packages" --only-binary :all: \
    --python-platform x86_64-pc-windows-msvc --python-version "$python" \
    -r pyproject.toml --extra all --extra test \
    --override <(printf '%s\n' rpds-py==0.18.0 tokenizers==0.19.1)

export WINEPREFIX=$windows/wine WINEDEBUG=-all
# Wine's own C runtime lacks functions that NumPy calls, so Microsoft's, from conda-forge, is used.
export WINEDLLOVERRIDES="ucrtbase=n,b"
WINEPATH=$(winepath -w "$windows/python/Library/bin") && export WINEPATH
export INTERP_CACHE_DIR="Z:$windows/cache" PYTHONPATH="Z:$PWD"
# Python under Wine needs its standard streams to be pipes.
true | wine "$windows/python/python.exe" -m pytest -q "$@" 2>&1 | cat
