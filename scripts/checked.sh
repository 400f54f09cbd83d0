# shellcheck shell=bash
# What scripts/sanitize and scripts/fuzz share: builds with sanitizers, and running a fuzz target.
# shellcheck source=scripts/common.sh
. "$(dirname "${BASH_SOURCE[0]}")/common.sh"

# shellcheck disable=SC2034
fuzz_targets=(evidence protocol logs ledger pickle options hostlist)
export ASAN_OPTIONS=handle_abort=1:malloc_context_size=8 TSAN_OPTIONS=halt_on_error=1
export UBSAN_OPTIONS=${UBSAN_OPTIONS:-halt_on_error=1:print_stacktrace=1}

# build_checked address|thread|fuzz TARGET...
build_checked() {
    cmake -S . -B "build/$1" -G Ninja --log-level=WARNING -DCMAKE_C_COMPILER=clang-16 \
        -DCMAKE_CXX_COMPILER=clang++-16 -DCMAKE_BUILD_TYPE=Checked "-DNCCL_DIAG_CHECK=$1" \
        "-DCMAKE_PROJECT_INCLUDE=$PWD/cmake/checks.cmake" >/dev/null
    cmake --build "build/$1" --parallel "$(compile_jobs)" --target "${@:2}"
}

# Fixed addresses make a fuzzer's run repeatable. The thread sanitizer also needs them where the kernel spreads
# mappings over more than 28 bits. Some containers do not allow them.
fixed_addresses=()
if setarch -R true 2>/dev/null; then fixed_addresses=(setarch -R); fi

longest_input() {
    case $1 in
        hostlist) echo 400 ;;
        options) echo 1000 ;;
        *) echo 16000 ;;
    esac
}

# run_fuzzer BUILD TARGET [LIBFUZZER-ARGUMENT...]: the seeds, the log and any finding go into build/BUILD/TARGET.run.
run_fuzzer() {
    local fuzz=("${fixed_addresses[@]}" "build/$1/tests/fuzz/fuzz" "--target=$2") folder=$PWD/build/$1/$2.run
    local TIMEFORMAT='cpu: %U %S'
    rm -rf "$folder/seeds"
    mkdir -p "$folder/seeds"
    # The seeds are listed, since the order of a folder's files differs between machines.
    if ! {
        "${fuzz[@]}" "--write-seeds=$folder/seeds" &&
            printf '%s,' "$folder"/seeds/* | sed 's/,$//' >"$folder/seeds.txt" &&
            time "${fuzz[@]}" "-seed_inputs=@$folder/seeds.txt" "-artifact_prefix=$folder/" \
                "-max_len=$(longest_input "$2")" -reload=0 -timeout=0 -report_slow_units=100000 \
                -rss_limit_mb=3000 -malloc_limit_mb=500 -print_funcs=0 -print_final_stats=1 "${@:3}"
    } >"$folder/log" 2>&1; then
        grep -av '^#[0-9]' "$folder/log" | cut -c -300 | tail -n 100 >&2
        echo "$2: FAILED; see $folder/log" >&2
        return 1
    fi
    awk -v target="$2" '$3 == "cov:" { edges = $4 } /^stat::number_of_executed_units/ { inputs = $2 }
        /^cpu: / { printf "%s: %d inputs in %.0f s of CPU, %d edges\n", target, inputs, $2 + $3, edges }' "$folder/log"
}
