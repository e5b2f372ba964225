#!/usr/bin/env bash
# run.sh BUILD [SECONDS [TARGET...]]: libFuzzer on each target, one for each core. Corpora stay in BUILD/corpus.
set -euo pipefail

build=$1 seconds=${2:-300} targets=("${@:3}")
((${#targets[@]})) || mapfile -t targets < <(ctest --test-dir "$build" -N | sed -n 's/.*: Fuzz\.//p')

fuzz() {
  local corpus=$1/corpus/$3
  mkdir -p "$corpus"
  if FUZZ_TARGET=$3 "$1/tests/fuzz/fuzzer" -max_total_time="$2" -max_len=4096 -timeout=20 \
    -artifact_prefix="$corpus-" "$corpus" >"$corpus.log" 2>&1; then
    echo "$3: $(grep DONE "$corpus.log")"
  else
    echo "$3: FAILED: see $corpus.log"
    return 1
  fi
}
export -f fuzz
printf '%s\n' "${targets[@]}" | xargs -P "$(nproc)" -n 1 bash -c 'fuzz "$@"' - "$build" "$seconds"
