#!/usr/bin/env bash
# Installs what the tests need, builds in $BUILD (default: build), and runs every test. Arguments go to pytest.
set -euo pipefail
cd "$(dirname "$0")/.."
source tools/packages.sh
BUILD=${BUILD:-build}

install_test_packages
cmake -B "$BUILD"
cmake --build "$BUILD" -j "$(nproc)"
ctest --test-dir "$BUILD" --output-on-failure -j "$(nproc)"
MOERUN=$BUILD/moerun .venv/bin/pytest -q -n 2 --dist worksteal "$@"
