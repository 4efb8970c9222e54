#!/usr/bin/env bash
# On Debian or Ubuntu: installs what the build needs, builds, and generates text from the sample model.
set -euo pipefail
cd "$(dirname "$0")/.."
source tools/packages.sh

install_build_packages
cmake -B build
cmake --build build -j "$(nproc)" --target moerun
build/moerun models/sample.gguf --workers 2 --raw -p "And the LORD said unto Moses," -n 80 --seed 1
