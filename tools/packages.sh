# shellcheck shell=bash
# Sourced by the scripts that need Debian packages.

as_root() {
    if [ "$(id -u)" = 0 ]; then "$@"; else sudo "$@"; fi
}

# Installs those of the named packages that are missing.
install_packages() {
    local missing=() package
    for package; do
        dpkg-query -W -f '${Status}\n' "$package" 2>/dev/null | grep -q 'ok installed' || missing+=("$package")
    done
    if [ ${#missing[@]} -gt 0 ]; then
        as_root apt-get update -qq
        as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${missing[@]}"
    fi
}

LIBRARIES=(libcurl4-openssl-dev libedit-dev libevent-dev libhwloc-dev libjansson-dev libnuma-dev libpcre2-dev libssl-dev
    liburing-dev libutf8proc-dev libxxhash-dev)

install_build_packages() {
    install_packages gcc libc6-dev make cmake pkg-config "${LIBRARIES[@]/%/:$(dpkg --print-architecture)}"
}

# Makes .venv, with the Python packages of the tests and the linters.
install_test_packages() {
    install_build_packages
    install_packages "libcmocka-dev:$(dpkg --print-architecture)" python3-venv ca-certificates
    [ -x .venv/bin/pip ] || python3 -m venv .venv
    .venv/bin/pip install -q -r tests/requirements.txt
}
