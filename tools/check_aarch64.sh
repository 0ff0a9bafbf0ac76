#!/usr/bin/env bash
# Runs the compiled backend's tests on AArch64, in Debian's Arm Python under qemu-user.
# Needs a Debian machine with qemu-user installed. Arguments go to pytest:
#     tools/check_aarch64.sh -k products
set -euo pipefail
cd "$(dirname "$0")/.."
arm=${ARM_ROOT:-$PWD/build/aarch64}

if [ ! -d "$arm/packages" ]; then
    # apt gets folders of its own, so that the system's package state is left alone.
    mkdir -p "$arm"/{lists,archives}/partial
    touch "$arm/status"
    apt=(apt-get -qq -o APT::Architecture=arm64 -o APT::Architectures=arm64 -o Debug::NoLocking=1
        -o Dir::State::Lists="$arm/lists" -o Dir::State::status="$arm/status" -o Dir::Cache="$arm")
    "${apt[@]}" update
    "${apt[@]}" install --download-only --no-install-recommends python3 libstdc++6
    for package in "$arm"/archives/*.deb; do dpkg -x "$package" "$arm/root"; done
    version=$(readlink "$arm/root/usr/bin/python3")
    mapfile -t needed < <(python3 -c 'import tomllib
project = tomllib.load(open("pyproject.toml", "rb"))["project"]
print(*project["dependencies"], *project["optional-dependencies"]["jit"], sep="\n")')
    python3 -m pip install -q --target "$arm/packages" --only-binary :all: \
        --python-version "${version#python}" \
        --platform manylinux_2_28_aarch64 --platform manylinux_2_27_aarch64 --platform manylinux2014_aarch64 \
        "${needed[@]}" pytest hypothesis
fi

# The cache tests would start Python unemulated, and qemu 7 aborts on a new thread after a fork.
PYTHONPATH=$arm/packages INTERP_CACHE_DIR=$arm/cache \
    qemu-aarch64 -cpu neoverse-n1 -L "$arm/root" "$arm/root/usr/bin/python3" -m pytest -q tests/jit \
    --deselect tests/jit/test_native.py::TestObjectCache \
    --deselect tests/jit/test_native.py::test_threads_work_after_a_fork "$@"
