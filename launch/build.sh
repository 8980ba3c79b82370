#!/usr/bin/env bash
# Configures and builds Tutti.
set -euo pipefail
cd "$(dirname "$(readlink -f "$0")")/.."

usage() {
  cat <<'END'
usage: launch/build.sh [--dir FOLDER] [--skip-cuda] [-DOPTION=VALUE]... [TARGET]...

Builds the targets in FOLDER (default: build, under the project's root). The default target, tutti_all, is all that
`cmake --install FOLDER` installs; tutti is the program alone, and package a .deb.
The folder remembers its options: TUTTI_TESTS, TUTTI_WERROR and TUTTI_SANITIZE, all OFF at first.
--skip-cuda leaves out the CUDA module this once.
CMAKE_BUILD_PARALLEL_LEVEL sets the job count, in place of one for each core and free GiB.
END
}

free_gib() {
  local kib file limit
  kib=$(awk '/^MemAvailable:/ { print $2 }' /proc/meminfo)
  # In a container, /proc/meminfo shows the host's memory.
  for file in /sys/fs/cgroup/memory.max /sys/fs/cgroup/memory/memory.limit_in_bytes; do
    limit=$(cat "$file" 2>/dev/null) || continue
    if [[ $limit =~ ^[0-9]+$ ]] && ((limit / 1024 < kib)); then kib=$((limit / 1024)); fi
  done
  echo $((kib / 1024 / 1024))
}

job_count() {
  local cores gib
  # nproc would answer with these variables, which are meant for training.
  cores=$(env -u OMP_NUM_THREADS -u OMP_THREAD_LIMIT nproc)
  gib=$(free_gib)
  echo $((gib < 1 ? 1 : gib < cores ? gib : cores))
}

folder=build
options=()
targets=()
while (($#)); do
  case $1 in
    --dir)
      [[ ${2:-} ]] || { usage >&2 && exit 2; }
      folder=$2
      shift
      ;;
    --skip-cuda) options+=(-DTUTTI_SKIP_CUDA=ON) ;;
    -D?*) options+=("$1") ;;
    -h | --help) usage && exit ;;
    -*) usage >&2 && exit 2 ;;
    *) targets+=("$1") ;;
  esac
  shift
done

if [[ -d $folder && ! -w $folder ]]; then
  echo "build.sh: error: cannot write to $folder. If an earlier run used sudo: sudo chown -R $(id -un) '$PWD'" >&2
  exit 1
fi

# Defaults go in once only, so that callers with different options do not undo each other's builds.
if [[ ! -e $folder/CMakeCache.txt ]]; then
  defaults=(-DCMAKE_BUILD_TYPE=Release)
  if command -v ninja >/dev/null; then defaults+=(-G Ninja); fi
  if command -v ccache >/dev/null; then defaults+=(-DCMAKE_CXX_COMPILER_LAUNCHER=ccache); fi
  options=("${defaults[@]}" "${options[@]}")
fi
# Or ccache would pass over every file that uses a precompiled header.
export CCACHE_SLOPPINESS=${CCACHE_SLOPPINESS:-pch_defines,time_macros}
cmake -S . -B "$folder" --log-level=WARNING "${options[@]}"
cmake --build "$folder" --parallel "${CMAKE_BUILD_PARALLEL_LEVEL:-$(job_count)}" --target "${targets[@]:-tutti_all}"
