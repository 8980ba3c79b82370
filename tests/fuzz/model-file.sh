#!/usr/bin/env bash
# Fuzzes the model file's reader, graph building and passes under the sanitizers. The CPU's kernels come from build/ as they
# are, so only a crash or a hang in them shows.
set -euo pipefail

usage='usage: tests/fuzz/model-file.sh [SECONDS]    (default: 120)'
root=$(dirname "$(dirname "$(dirname "$(readlink -f "$0")")")")
work=$root/build-fuzz/model-file
compiler=${FUZZ_CXX:-clang++-22} # before 16, clang cannot compile libstdc++'s views

fail() {
  printf 'model-file.sh: error: %s\n' "$*" >&2
  exit 2
}

[[ ${1:-} != -h && ${1:-} != --help ]] || { echo "$usage" && exit; }
seconds=${1:-120}
[[ $seconds =~ ^[1-9][0-9]*$ ]] || fail "$usage"
command -v "$compiler" >/dev/null || fail "there is no $compiler. Install clang-22 and libclang-rt-22-dev, or set FUZZ_CXX"
cd "$root"
libraries=(build/trainer/libtutti_trainer.a build/io/libtutti_io.a build/runtime/libtutti_{cpu,runtime}.a)
[[ -f ${libraries[0]} ]] || fail "there is no ${libraries[0]}. Build Tutti first"
mkdir -p "$work"

flags=(-std=c++20 -O1 -g1 -I. -D_GLIBCXX_ASSERTIONS '-fsanitize=fuzzer,address,undefined' -fno-sanitize-recover=all)
objects=()
# compile NAME SOURCE...: as one unit, which is much quicker.
compile() {
  printf '#include "%s"\n' "${@:2}" >"$work/$1.cpp"
  objects+=("$work/$1.o")
  ccache "$compiler" "${flags[@]}" -c "$work/$1.cpp" -o "${objects[-1]}"
}
compile target tests/fuzz/model_file.cpp
compile reader io/weights/{model_file,safetensors,name_pattern}.cpp io/formats/arrays/scalar.cpp
compile model trainer/model/captured_{graph,layers}.cpp
for folder in base graph ops passes; do compile "$folder" runtime/"$folder"/*.cpp; done
# Where a library has a function again, the first one, which is the sanitized one, counts.
"$compiler" "${flags[@]}" "${objects[@]}" "${libraries[@]}" -Wl,--allow-multiple-definition,--gc-sections \
  -lfmt -lz -lutf8proc -licui18n -licuuc -lyaml-cpp -lhwloc -lblis -ldnnl -l:libgomp.so.1 -o "$work/fuzz"

/usr/bin/python3 tests/integration/model_cases.py "$work/corpus"
if OMP_NUM_THREADS=1 "$work/fuzz" "$work/corpus" -max_total_time="$seconds" -timeout=20 -max_len=16384 -len_control=0 \
  -rss_limit_mb=4096 -artifact_prefix="$work/" >"$work/log" 2>&1; then
  grep '^Done' "$work/log"
else
  echo "FAILED; see $work/log. To repeat it: $work/fuzz $work/crash-*"
  exit 1
fi
