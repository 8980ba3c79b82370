#!/usr/bin/env bash
# Makes a wheel that holds Tutti and its libraries, and takes Open MPI from PyPI.
set -euo pipefail

root=$(dirname "$(dirname "$(readlink -f "$0")")")
tools=(auditwheel==6.8.2 patchelf==0.19.3.0 scikit-build-core==1.2.1 wheel==0.48.0)
venv=$root/build-wheel
# Open MPI 5 also runs what was built with 4. Its hwloc serves Tutti too, since a process can have only one.
open_mpi='openmpi>=5.0.8,<5.1'
from_open_mpi=(libmpi.so.40 libhwloc.so.15)
from_nvidia=('libcuda*' 'libcublas*' 'libcudnn*' 'libnccl*' 'libnvrtc*')

usage() {
  cat <<'END'
usage: launch/wheel.sh [--build FOLDER] [OUT]

Installs what is missing, builds Tutti, and writes a wheel into the folder OUT (default: dist, under the project's root).
With --build, it takes the program from that build folder as it is.
END
}

fail() {
  echo "wheel.sh: error: $2" >&2
  exit "$1"
}

# Opens the one wheel in folder $1 as $tree.
unpack() {
  wheel unpack --dest "$1" "$1"/*.whl >/dev/null
  tree=$(echo "$1"/*/)
}

# Has the ELF file $1 also look in these folders, given from site-packages.
search_in() {
  local folder path up
  path=$(patchelf --print-rpath "$1")
  up=$(realpath --relative-to="${1%/*}" "$tree")
  for folder in "${@:2}"; do path+=${path:+:}\$ORIGIN/$up/$folder; done
  patchelf --force-rpath --set-rpath "$path" "$1"
}

add_licences() {
  local package
  grep -oP 'pkg:deb/[^/]*/\K[^@]*' "$1"/sboms/*.json | sed 's/%2B/+/g' | sort -u | while read -r package; do
    install -Dm644 "/usr/share/doc/$package/copyright" "$1/licenses/$package"
  done
}

build=''
case ${1:-} in
  -h | --help) usage && exit ;;
  --build) build=${2:-} && [[ $build ]] && shift 2 ;;
esac
[[ $# -le 1 && ${1:-} != -* ]] || { usage >&2 && exit 2; }
out=${1:-$root/dist}
mkdir -p "$out"

if [[ -z $build ]]; then
  build=$root/build
  "$root/launch/install.sh" build
  "$root/launch/build.sh" tutti
fi
[[ -x $build/tutti ]] || fail 2 "there is no program at $build/tutti. Run launch/build.sh first."
[[ $(readelf --dynamic "$build/tutti") == *'[libmpi.so.40]'* ]] || fail 2 "$build/tutti was not built with Open MPI"
"$root/launch/python-env.sh" "$venv" "${tools[@]}"
PATH=$venv/bin:$PATH
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

pip wheel --quiet --no-deps --no-build-isolation --wheel-dir "$scratch/python" "$root" \
  --config-settings wheel.cmake=false --config-settings wheel.platlib=true
unpack "$scratch/python"
cmake --install "$build" --component program --strip --prefix "$tree/tutti/_native" >/dev/null
wheel pack --dest-dir "$scratch" "$tree" >/dev/null

excluded=("${from_open_mpi[@]}" "${from_nvidia[@]}")
auditwheel repair -z 0 "${excluded[@]/#/--exclude=}" --wheel-dir "$scratch/repaired" "$scratch"/*.whl \
  >"$scratch/log" 2>&1 || fail 1 "$(cat "$scratch/log")"
unpack "$scratch/repaired"

# pip puts Open MPI in PREFIX/lib, and Tutti in PREFIX/lib/python3.N/site-packages or else under lib64.
search_in "$tree/tutti/_native/bin/tutti" ../../../lib ../../../lib/openmpi
# Where pip puts NVIDIA's libraries for PyTorch, under CUDA 13 and 12.
for module in "$tree"/tutti/_native/lib*/tutti/libtutti_cuda.so; do
  [[ ! -e $module ]] || search_in "$module" nvidia/{cu13,cudnn,nccl,cublas,cuda_runtime,cuda_nvrtc}/lib
done
sed -i "0,/^Requires-Dist:/s//Requires-Dist: $open_mpi\n&/" "$tree"/*.dist-info/METADATA
add_licences "$tree"/*.dist-info

mkdir "$scratch/final"
wheel pack --dest-dir "$scratch/final" "$tree" >/dev/null
file=$(basename "$scratch"/final/*.whl)
mv "$scratch/final/$file" "$out"
echo "Wrote $out/$file, $(stat -c %s "$out/$file" | numfmt --to=si --suffix=B)."
