#!/usr/bin/env bash
# Checks that the README's installs need no compiler on any platform that the manual names.
# Needs uv (pip install uv). Nothing is installed.
set -euo pipefail
cd "$(dirname "$0")/.."
status=0

resolve() {
    local platform=$1 extra=$2
    for python in "${@:3}"; do
        if problem=$(MACOSX_DEPLOYMENT_TARGET=13.0 uv pip compile -q pyproject.toml --extra "$extra" \
            --only-binary :all: --python-platform "$platform" --python-version "$python" 2>&1); then
            echo "ok      [$extra] $platform $python"
        else
            printf 'FAILED  [%s] %s %s\n%s\n' "$extra" "$platform" "$python" "$problem"
            status=1
        fi
    done
}

for platform in x86_64-manylinux_2_28 aarch64-manylinux_2_35 x86_64-apple-darwin \
    aarch64-apple-darwin x86_64-pc-windows-msvc; do
    resolve "$platform" dev 3.10 3.12 3.14
done
resolve aarch64-pc-windows-msvc all 3.12 3.14
resolve i686-pc-windows-msvc jit 3.10 3.12
exit $status
