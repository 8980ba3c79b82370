#!/usr/bin/env bash
# Installs the Debian or Ubuntu packages that are missing from the named groups.
set -euo pipefail

usage='usage: launch/install.sh [--list] [build|test|browser|data|lint|venv|deb|pack|clean-root]...    (default: build)'

list_only=false
if [[ ${1:-} == --list ]]; then list_only=true && shift; fi

packages=()
for group in "${@:-build}"; do
  case $group in
    build)
      # openmpi-bin brings in the ssh client that mpirun needs, even on one host.
      packages+=(g++ cmake ninja-build ccache pkg-config libopenmpi-dev openmpi-bin libblis-openmp-dev libhdf5-dev
        libyaml-cpp-dev libdnnl-dev libhwloc-dev libcli11-dev libfmt-dev nlohmann-json3-dev zlib1g-dev
        libdeflate-dev liblzf-dev libzstd-dev libblosc-dev liblz4-dev libbz2-dev liblzma-dev libjpeg-dev libpng-dev
        libzip-dev libutf8proc-dev libicu-dev libonnx-dev libprotobuf-dev)
      # It fetches the headers of cuDNN's front end.
      if command -v nvcc >/dev/null || [[ -d /usr/local/cuda ]]; then packages+=(python3-pip); fi
      ;;
    test)
      # The tests build users' CMake projects with the default generator, hence make.
      packages+=(doctest-dev python3-pytest python3-h5py python3-numpy python3-pil python3-yaml python3-sklearn
        python3-scipy python3-onnx python3-protobuf python3-jsonschema make zsh libsimgrid-dev)
      ;;
    browser) packages+=(chromium chromium-driver python3-selenium fonts-dejavu-core) ;;
    data) packages+=(dataset-fashion-mnist) ;;
    # Before version 21, clang-tidy takes four times as long. It cannot read GCC's omp.h, hence libomp.
    lint) packages+=(clang-format clang-tidy-22 libomp-22-dev shellcheck python3-venv git) ;;
    venv) packages+=(python3-venv) ;;
    deb) packages+=(dpkg-dev file) ;;
    pack) packages+=(patchelf python3-yaml) ;;
    clean-root) packages+=(debootstrap iproute2) ;;
    -h | --help)
      echo "$usage"
      exit
      ;;
    *)
      printf '%s\n' "install.sh: error: unknown group '$group'" "$usage" >&2
      exit 2
      ;;
  esac
done

if $list_only; then
  printf '%s\n' "${packages[@]}"
  exit
fi

fail() {
  printf 'install.sh: error: %s\n' "$*" >&2
  exit 1
}

if ! command -v apt-get >/dev/null || ! command -v dpkg-query >/dev/null; then
  fail "this system has no apt-get. Install its equivalents of these Debian packages, then run launch/build.sh:" \
    "${packages[*]}"
fi

missing=()
for package in "${packages[@]}"; do
  status=$(dpkg-query --show --showformat='${db:Status-Status}\n' "$package" 2>/dev/null) || true
  grep -qx installed <<<"$status" || missing+=("$package")
done
((${#missing[@]})) || exit 0

apt=(env DEBIAN_FRONTEND=noninteractive NEEDRESTART_SUSPEND=1 apt-get -q)
if ((EUID != 0)); then
  command -v sudo >/dev/null ||
    fail "packages are missing and there is no sudo. As root, run: apt-get update && apt-get install ${missing[*]}"
  apt=(sudo "${apt[@]}")
fi

echo "Installing ${missing[*]}"
# One unreachable third-party source fails the update, yet the install may still work.
"${apt[@]}" update </dev/null || echo "install.sh: apt-get update failed; trying the package lists at hand" >&2
# A freshly booted machine often holds the lock for its own upgrades.
"${apt[@]}" -o DPkg::Lock::Timeout=300 install -y --no-install-recommends "${missing[@]}" </dev/null ||
  fail "could not install ${missing[*]}. On Ubuntu, several come from the 'universe' component."
