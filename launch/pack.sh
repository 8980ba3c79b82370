#!/usr/bin/env bash
# Packs Tutti, Open MPI and their libraries for an offline host that has only CUDA and PyTorch.
set -euo pipefail

root=$(dirname "$(dirname "$(readlink -f "$0")")")
limit_mib=50
usage='usage: launch/pack.sh [--build FOLDER] OUT.tar.{gz,xz,zst}    (default FOLDER: build)'
# The host's own copies serve: glibc, and what NVIDIA's libraries may need in a newer version than ours.
from_system='ld-linux.*|lib(c|m|mvec|dl|rt|pthread|resolv|util|anl|stdc\+\+|gcc_s|z)'
from_nvidia='lib(cuda|cudart|cublas.*|cudnn.*|nccl|nvrtc.*|nvJitLink|nvidia.*)'
# The pack runs on one host, so it does without fabrics, remote launchers and OpenSHMEM.
unused_components='_(ucx|uct|ofi|openib|usnic|psm2?|slurm|rsh|flux|netlink)\.so|mca_(atomic|memheap|scoll|spml|sshmem)_'

fail() {
  echo "pack.sh: error: $2" >&2
  exit "$1"
}

mpi_path() {
  ompi_info --parsable --path "$1" | cut -d: -f3-
}

# Copies the ELF file $1 to $2 in the pack, and the libraries that it needs to lib/.
add_binary() {
  local name path
  add_relocated "$1" "$2"
  while read -r name _ path _; do
    [[ $name =~ ^($from_system|$from_nvidia)\.so || -e $pack/lib/$name ]] && continue
    [[ -f $path ]] || fail 1 "$1 needs $name, which is not installed"
    add_relocated "$path" "lib/$name"
  done < <(ldd "$1" | grep '=>')
}

# A search path inside each file keeps the libraries out of other programs, which LD_LIBRARY_PATH would not.
add_relocated() {
  install -D "$1" "$pack/$2"
  patchelf --remove-rpath "$pack/$2"
  patchelf --force-rpath --set-rpath "\$ORIGIN/$(realpath -m --relative-to="$pack/${2%/*}" "$pack/lib")" "$pack/$2"
}

add_components() {
  local file
  for file in "$1"/*mca_*.so; do
    [[ ! -e $file || ${file##*/} =~ $unused_components ]] || add_binary "$file" "$2/${file##*/}"
  done
}

add_open_mpi() {
  local components pmix
  [[ $(mpirun --version) == *'Open MPI) 4.'* ]] || fail 1 "only Open MPI 4 can be packed"
  components=$(mpi_path pkglibdir)
  add_binary "$(type -P mpirun)" libexec/mpirun
  add_components "$components" lib/openmpi
  install -Dm644 -t "$pack/share/openmpi" "$(mpi_path pkgdatadir)"/help-*.txt
  pmix=$(ldd "$components"/mca_pmix_*.so | awk '$1 ~ /^libpmix\./ && !n++ { print $3 }')
  [[ $pmix ]] || fail 1 "this Open MPI does not use the system's PMIx, so it cannot be packed"
  pmix=$(dirname "$(readlink -f "$pmix")")
  add_components "$pmix/pmix" lib/pmix
  install -Dm644 -t "$pack/share/pmix" "$pmix"/../share/pmix/help-*.txt
}

# ICU's tables would take a quarter of the pack, and recognising an encoding needs none of them.
empty_icu_data() {
  local file
  for file in "$pack"/lib/libicudata.so.*; do
    [[ ! -e $file ]] || cc -shared -fPIC -x c -o "$file" - <<<"const char icudt${file##*.}_dat[64] = {0};"
  done
}

add_scripts() {
  install -D -t "$pack/bin" "$root"/launch/pack/{tutti,mpirun,with-libraries}
  install -D -t "$pack" "$root/launch/pack/check"
  install -D -t "$pack/launch" "$root/launch/tutti-mpirun"
  install -Dm644 -t "$pack/configs" "$root"/configs/*.yaml
  install -Dm644 -t "$pack/tests/bench" "$root"/tests/bench/*.py
  install -Dm644 -t "$pack/tests/pack" "$root"/tests/pack/*.{py,yaml}
  install -Dm644 -t "$pack/python/yaml" /usr/lib/python3/dist-packages/yaml/*.py
  tar -cC "$root/trainer/python" --exclude __pycache__ tutti | tar -xC "$pack/tests/bench"
  install -Dm644 "$root/docs/gpu-pack.md" "$pack/README.md"
}

# What `rebuild` needs beside the host's CUDA toolkit.
add_sources() {
  local source=$pack/source
  install -D -t "$pack" "$root/launch/pack/rebuild"
  install -Dm644 -t "$source" "$root/launch/pack/Makefile" "$build/runtime/libtutti_runtime.a"
  cp -r "$root/runtime" "$source"
  cp -r "$(sed -n 's/^CUDNN_FRONTEND_INCLUDE_DIR:PATH=//p' "$build/CMakeCache.txt")" "$source/include"
  cp -r "$(pkg-config --variable=includedir fmt)/fmt" "$source/include"
}

build=$root/build
case ${1:-} in
  -h | --help) echo "$usage" && exit ;;
  --build) build=${2:-} && shift $(($# > 1 ? 2 : 1)) ;;
esac
[[ $# == 1 && $1 =~ ^[^-].*\.tar\.(gz|xz|zst)$ ]] || { echo "$usage" >&2 && exit 2; }
out=$1
[[ -x $build/tutti ]] || fail 2 "there is no program at $build/tutti. Run launch/build.sh first."
[[ -w $(dirname "$out") && ! -d $out ]] || fail 2 "cannot write $out"
"$root/launch/install.sh" pack

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
pack=$scratch/tutti-pack

add_binary "$build/tutti" libexec/tutti
if [[ -e $build/libtutti_cuda.so ]]; then
  add_binary "$build/libtutti_cuda.so" libexec/libtutti_cuda.so
  add_sources
  contents='with the CUDA module'
else
  contents="for the CPU only: $build/libtutti_cuda.so was not built"
fi
[[ ! -x $build/tests/tutti_tests ]] || add_binary "$build/tests/tutti_tests" libexec/tutti_tests
add_open_mpi
empty_icu_data
add_scripts

archive=$scratch/pack.tar.${out##*.}
tar --create --auto-compress --owner=0 --group=0 --file "$archive" -C "$scratch" tutti-pack
bytes=$(stat -c %s "$archive")
((bytes < limit_mib << 20)) || fail 1 "the pack takes $((bytes >> 20)) MiB, and must be under $limit_mib. Try .tar.xz."
mv "$archive" "$out"
echo "Packed $out, $(numfmt --to=iec-i --suffix=B "$bytes"), $contents."
