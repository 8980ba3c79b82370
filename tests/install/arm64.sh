#!/usr/bin/env bash
# Cross-compiles the program for ARM64 in build-arm64, and tests it under QEMU. Needs Debian, but installs nothing.
set -euo pipefail
cd "$(dirname "$(readlink -f "$0")")/../.."

usage='usage: tests/install/arm64.sh [-DOPTION=VALUE]...'
for argument in "$@"; do
  case $argument in
    -D?*) ;;
    -h | --help) echo "$usage" && exit ;;
    *) echo "$usage" >&2 && exit 2 ;;
  esac
done

build=$PWD/build-arm64
export ARM64_ROOT=${ARM64_ROOT:-$build/root}
[[ -e $ARM64_ROOT/complete ]] || { tests/install/arm64-root.sh "$ARM64_ROOT" && touch "$ARM64_ROOT/complete"; }
# The cross assembler and linker have libraries of their own.
LD_LIBRARY_PATH=$ARM64_ROOT/usr/lib/$(uname -m)-linux-gnu \
  launch/build.sh --dir "$build" -DCMAKE_TOOLCHAIN_FILE="$PWD/tests/install/arm64.cmake" -DTUTTI_CUDA=OFF "$@" tutti

# This system's mpirun starts the ranks, since it is the same release of Open MPI as theirs.
export TUTTI=$build/emulated/tutti
mkdir -p "${TUTTI%/*}"
printf '#!/usr/bin/env bash\nexec %q -L %q %q "$@"\n' "$ARM64_ROOT/usr/bin/qemu-aarch64-static" "$ARM64_ROOT" \
  "$build/tutti" >"$TUTTI"
chmod +x "$TUTTI"

"$TUTTI" devices
PATH=${TUTTI%/*}:$PWD/launch:$PATH tests/install/train.sh
# Emulated, that one run would take minutes.
/usr/bin/python3 -m pytest -k 'not small_gpt_learns' \
  tests/integration/test_{arithmetic,spatial,recurrent,transformer,embedding}.py
