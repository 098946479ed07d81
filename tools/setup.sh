# shellcheck shell=bash
# Shared by the scripts that set themselves up: installs packages, and configures and builds.

ROOT=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
BUILD=$ROOT/build
# shellcheck disable=SC2034  # read by the scripts that source this one
BUILD_PACKAGES=(build-essential cmake ninja-build pkg-config ca-certificates libinih-dev
    libpcre2-dev libutf8proc-dev libjansson-dev libcurl4-openssl-dev libhwloc-dev libedit-dev libsodium-dev
    libssl-dev libxxhash-dev libibverbs-dev libmicrohttpd-dev libpng-dev libjpeg-dev libwebp-dev)

# Installs those of the named Debian packages that are missing.
install_packages() {
    local missing=() package as_root=()
    if ! command -v dpkg-query >/dev/null; then
        echo "This is not Debian or Ubuntu, so nothing is installed. Needed, by Debian's names: $*" >&2
        return
    fi
    for package in "$@"; do
        if [[ $(dpkg-query -W -f='${Status}' "$package" 2>/dev/null) != *"ok installed"* ]]; then
            missing+=("$package")
        fi
    done
    ((${#missing[@]})) || return 0
    if ((EUID != 0)); then
        if ! command -v sudo >/dev/null; then
            echo "Packages are missing. As root, run: apt-get install ${missing[*]}" >&2
            return 1
        fi
        as_root=(sudo)
    fi
    echo "Installing ${missing[*]}" >&2
    "${as_root[@]}" apt-get update -qq >&2
    "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
        apt-get install -y -qq --no-install-recommends "${missing[@]}" >&2
}

# Configures BUILD with these CMake arguments, and builds BUILD_TARGET, or else everything.
build_project() {
    local generator=()
    if [[ ! -e $BUILD/CMakeCache.txt ]] && command -v ninja >/dev/null; then
        generator=(-G Ninja)
    fi
    cmake -S "$ROOT" -B "$BUILD" "${generator[@]}" "$@" >&2
    cmake --build "$BUILD" --parallel "$(nproc)" --target "${BUILD_TARGET:-all}" >&2
}
