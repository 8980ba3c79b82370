#!/usr/bin/env bash
# Fuzzes the parsers under the address and undefined-behaviour sanitizers, with clang's libFuzzer.
set -euo pipefail

all=(csv words idx npy npz images safetensors slices)
usage="usage: tests/fuzz/run.sh [SECONDS [TARGET]...]    (default: 45 ${all[*]})"
root=$(dirname "$(dirname "$(dirname "$(readlink -f "$0")")")")
work=$root/build-fuzz
compiler=${FUZZ_CXX:-clang++}

fail() {
  printf 'run.sh: error: %s\n' "$*" >&2
  exit 2
}

[[ ${1:-} != -h && ${1:-} != --help ]] || { echo "$usage" && exit; }
seconds=${1:-45}
targets=("${@:2}")
((${#targets[@]})) || targets=("${all[@]}")
[[ $seconds =~ ^[1-9][0-9]*$ ]] || fail "$usage"
for target in "${targets[@]}"; do [[ " ${all[*]} " == *" $target "* ]] || fail "$usage"; done
command -v "$compiler" >/dev/null || fail "there is no $compiler. Install clang and libclang-rt-dev, or set FUZZ_CXX"

cd "$root"
launch/install.sh build
mkdir -p "$work"
sources=(tests/fuzz/targets.cpp runtime/base/{shape,text}.cpp io/samples/slices.cpp io/formats/arrays/scalar.cpp
  io/weights/safetensors.cpp io/files/{encoding,file,input_file,scratch_file,text_reader,unicode}.cpp
  io/import/number.cpp io/import/arrays/{array_reader,idx,npy,zip_archive}.cpp
  io/import/csv/{header_search,layout,number_reader,row_reader,sample,stray_quotes,table}.cpp
  io/import/images/{image,jpeg,png,resize}.cpp io/import/text/word_splitter.cpp)
flags=(-std=c++20 -O1 -g1 -I. -D_GLIBCXX_ASSERTIONS '-fsanitize=fuzzer,address,undefined' -fno-sanitize-recover=all)
objects=()
for source in "${sources[@]}"; do
  objects+=("$work/${source//\//-}.o")
  ccache "$compiler" "${flags[@]}" -c "$source" -o "${objects[-1]}"
done
"$compiler" "${flags[@]}" "${objects[@]}" -lfmt -lz -lzip -lutf8proc -licui18n -licuuc -ljpeg -lpng -o "$work/fuzz"

# What a campaign learns stays in the corpus, for the next one.
python3 tests/fuzz/seeds.py "$work/corpus"
status=0
for target in "${targets[@]}"; do
  log=$work/$target.log
  if TUTTI_FUZZ_TARGET=$target "$work/fuzz" "$work/corpus/$target" -max_total_time="$seconds" -timeout=20 \
    -rss_limit_mb=4096 -artifact_prefix="$work/$target-" >"$log" 2>&1; then
    echo "$target: $(grep '^Done' "$log")"
  else
    echo "$target: FAILED; see $log. To repeat it: TUTTI_FUZZ_TARGET=$target $work/fuzz $work/$target-*"
    status=1
  fi
done
exit $status
