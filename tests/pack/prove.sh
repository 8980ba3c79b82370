#!/usr/bin/env bash
# Proves the pack on the CPU, in a clean root with no MPI, HDF5, ssh, h5py, PyYAML or network.
set -euo pipefail

self=$(readlink -f "$0")
project=${self%/tests/pack/prove.sh}
root=${XDG_CACHE_HOME:-$HOME/.cache}/tutti-clean-root

usage() {
  cat <<'END'
usage: TUTTI_BENCH_PYTHON=PYTHON tests/pack/prove.sh [--build FOLDER] [OPTION OF THE PACK'S CHECK]...

Packs FOLDER (default: build) and runs the pack's `check --device cpu` in a minimal root, made once in
~/.cache/tutti-clean-root from apt's mirror. Needs root. PYTHON has PyTorch and lives outside /usr, as conda's does.
The logs go to $OUT (default: runs/pack-proof).
END
}

refuse() {
  echo "prove.sh: error: $*" >&2
  exit 2
}

# Debian 13 stands in for Ubuntu 24.04: both are newer than the oldest system that Tutti builds on.
make_root() {
  local mirror suite=trixie script=sid
  # shellcheck disable=SC2016 # apt expands these.
  mirror=$(apt-get indextargets --format '$(LABEL) $(REPO_URI)' | awk 'NF == 2 && $1 ~ /^(Debian|Ubuntu)$/ && !n++ { print $2 }')
  [[ $mirror ]] || refuse "apt knows no Debian or Ubuntu mirror. Run apt-get update."
  if /usr/lib/apt/apt-helper download-file "${mirror}dists/noble/Release" "$scratch/Release" &>/dev/null; then
    suite=noble script=gutsy
  else
    echo "apt's mirror does not serve Ubuntu 24.04, so the root is Debian 13."
  fi
  rm -rf --one-file-system "$root"
  mkdir -p "$root"
  unshare --mount debootstrap --variant=minbase "$suite" "$root" "$mirror" "/usr/share/debootstrap/scripts/$script" \
    >"$scratch/log" || { tail "$scratch/log" >&2 && exit 1; }
  touch "$root/complete"
}

bind() {
  mkdir -p "$root$2"
  mount --bind -o "$3" "$1" "$root$2"
}

# Runs in namespaces of its own, so that no mount or process outlives it.
enter() {
  local folder
  ip link set lo up
  mount -t proc proc "$root/proc"
  mount -t tmpfs tmpfs "$root/tmp"
  mount --rbind /dev "$root/dev"
  mount -t tmpfs tmpfs "$root/dev/shm"
  bind /sys /sys ro
  bind "$OUT" /out rw
  while read -r folder; do bind "$folder" "$folder" ro; done <"$scratch/prefixes"
  while read -r folder; do bind "$scratch/absent" "$folder" ro; done <"$scratch/hidden"
  mkdir "$root/tmp/elsewhere"
  tar -xf "$scratch/pack.tar.xz" -C "$root/tmp/elsewhere"
  # shellcheck disable=SC2016 # The shell in the root expands these.
  exec chroot "$root" env -i PATH=/usr/sbin:/usr/bin HOME=/tmp OUT=/out TUTTI_BENCH_PYTHON="$TUTTI_BENCH_PYTHON" bash -ec '
    . /etc/os-release && echo "Clean root: $PRETTY_NAME"
    if command -v mpirun ssh || ldconfig -p | grep -E "libmpi|libpmix|libhdf5|libhwloc|libblis|libdnnl|libgomp"; then
      echo "prove.sh: error: the root is not clean" >&2 && exit 1
    fi
    /tmp/elsewhere/tutti-pack/check --device cpu "$@"' bash "$@"
}

build=$project/build
case ${1:-} in
  -h | --help) usage && exit ;;
  --enter) scratch=$2 && enter "${@:3}" ;;
  --build)
    build=${2:-}
    shift 2 || refuse "--build takes a folder"
    ;;
esac
((EUID == 0)) || refuse "chroot and mount need root"
[[ -x ${TUTTI_BENCH_PYTHON:-} ]] || refuse "set TUTTI_BENCH_PYTHON to the full path of a Python that has PyTorch"
"$project/launch/install.sh" pack clean-root

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
"$TUTTI_BENCH_PYTHON" -c 'import sys; print(*{sys.prefix, sys.base_prefix}, sep="\n")' >"$scratch/prefixes"
! grep -qx /usr "$scratch/prefixes" || refuse "$TUTTI_BENCH_PYTHON needs this system's /usr, which would spoil the root"
"$TUTTI_BENCH_PYTHON" -c '
from importlib.util import find_spec
for spec in filter(None, map(find_spec, ["h5py", "yaml"])): print(*spec.submodule_search_locations)' >"$scratch/hidden"
mkdir "$scratch/absent"
echo 'raise ModuleNotFoundError(__name__)' >"$scratch/absent/__init__.py"

[[ -e $root/complete ]] || make_root
XZ_OPT='-1 -T0' "$project/launch/pack.sh" --build "$build" "$scratch/pack.tar.xz"
export OUT=${OUT:-$project/runs/pack-proof}
mkdir -p "$OUT"
unshare --mount --net --pid --fork --kill-child "$self" --enter "$scratch" "$@"
