#include "scripts.h"

using namespace nccl_diag;
using namespace nccl_diag::env;

TEST_CASE("a name without effect is no mistake beside the real one") {
    const char* text =
        GENERATE("export NCCL_AVOID_RECORD_STREAMS=1\nexport TORCH_NCCL_AVOID_RECORD_STREAMS=1\nsrun a",
                 "export TORCH_NCCL_HIGH_PRIORITY=1 NCCL_HIGH_PRIORITY=true; srun a",
                 "export NCCL_P2P_DISABLED=1 NCCL_P2P_DISABLE=1; srun a",
                 "export NCCL_NVLS_DISABLE=1 NCCL_NVLS_ENABLE=0; srun a",
                 "export NCCL_IB_ENABLE=1 NCCL_IB_DISABLE=0; srun a",
                 "export NCCL_DEBUG_LEVEL=info NCCL_DEBUG=INFO; srun a",
                 "export NCCL_IB_GDR_LEVEL=SYS NCCL_NET_GDR_LEVEL=SYS; srun a",
                 "export NCCL_SOCKET_IFNAM=$(a) NCCL_SOCKET_IFNAME=$(a); srun a",
                 "export NCCL_AVOID_RECORD_STREAMS=1; TORCH_NCCL_AVOID_RECORD_STREAMS=1 srun a",
                 "if a; then export NCCL_BLOCKING_WAIT=1; fi; export TORCH_NCCL_BLOCKING_WAIT=1; srun a",
                 "NCCL_IB_SL=1; srun --export=ALL,NCCL_IB_SL=1 a");
    INFO(text);
    CHECK(told_of_job(text) == nothing);
}

TEST_CASE("a name without effect that contradicts the real one is to be removed") {
    check_only(told_of_job("export NCCL_P2P_DISABLED=1 NCCL_P2P_DISABLE=0; srun a"),
               "wins => unset NCCL_P2P_DISABLED");
    check_only(told_of_job("export NCCL_IB_ENABLE=0 NCCL_IB_DISABLE=0; srun a"),
               "wins => unset NCCL_IB_ENABLE");
}

TEST_CASE("a script's own variables may have names like NCCL's") {
    const char* text = GENERATE(
        "export NCCL_IMAGE=/a.sqsh; srun --container-image=\"$NCCL_IMAGE\" a",
        "export NCCL_IMAGE=a; srun --export=ALL,NCCL_IMAGE --container-image=$NCCL_IMAGE a",
        "srun a $NCCL_SIZES; export NCCL_SIZES=8; srun a",
        "export NCCL_RUNS=3; for i in $(seq $NCCL_RUNS); do srun a; done",
        "export NCCL_RUNS=3; n=$((NCCL_RUNS + 1)); srun a",
        "export NCCL_RUNS=3; if (( NCCL_RUNS > 1 )); then srun a; fi",
        "export NCCL_OUT=a.log; echo start > ${NCCL_OUT}; srun a",
        "export NCCL_LABEL=a; echo \"run $NCCL_LABEL\"; srun a",
        "export NCCL_TIMEOUT=60; srun a --timeout \"${NCCL_TIMEOUT}\"",
        "export NCCL_IFNAME=ib0; export NCCL_SOCKET_IFNAME=$NCCL_IFNAME; srun a",
        "export NCCL_BENCH=a; srun bash -c '$NCCL_BENCH -b 8'",
        "export NCCL_BENCH=a; cat > w.sh <<'E'\n$NCCL_BENCH\nE\nsrun bash w.sh",
        "export NCCL_LABEL=a; srun python -c 'import os; print(os.environ[\"NCCL_LABEL\"])'",
        "NCCL_release=$(a); parts=(${NCCL_release//./ }); mpirun a",
        "NCCL_TAG=v2; srun a ${NCCL_TAG#v} ${#NCCL_TAG}",
        "NCCL_OPTIONS=(-b 8); srun a \"${NCCL_OPTIONS[@]}\"", "NCCL_HOME=/opt/nccl; NCCL_SPARE=1; srun a",
        "NCCL_IB_SL=1; mpirun -x NCCL_IB_SL=$NCCL_IB_SL a",
        "NCCL_DEBUG=info; srun a --level ${NCCL_DEBUG^^}");
    INFO(text);
    CHECK(told_of_job(text) == nothing);
}

TEST_CASE("showing a setting or passing it on does not make it the script's own") {
    const auto [text, part] = GENERATE(table<const char*, const char*>({
        {"export NCCL_DEBGU=INFO; echo $NCCL_DEBGU; srun a", "=> export NCCL_DEBUG=INFO"},
        {"export NCCL_TIMEOUT=60; echo \"timeout $NCCL_TIMEOUT\"; srun a", "=> unset NCCL_TIMEOUT"},
        {"export NCCL_TURBO=${NCCL_TURBO:-1}; srun a", "=> unset NCCL_TURBO"},
        {"export NCCL_TURBO=1; echo \"NCCL_TURBO=$NCCL_TURBO\"; srun a # $NCCL_TURBO", "=> unset NCCL_TURBO"},
        {"export NCCL_TURBO=1; mpirun -x NCCL_TURBO=$NCCL_TURBO a", "=> unset NCCL_TURBO"},
        {"export NCCL_TURBO=1; srun a $NCCL_TURBO_2", "=> unset NCCL_TURBO"},
        {"export NCCL_SOCKET_IFNAM=ib0; srun a $NCCL_SOCKET_IFNAM", "=> export NCCL_SOCKET_IFNAME=ib0"},
        {"NCCL_DEBUG=INFO; echo $NCCL_DEBUG; srun a", "not exported"},
        {"NCCL_DEBUG=${NCCL_DEBUG:-INFO}; srun a", "not exported"},
        {"NCCL_DEBGU=INFO; srun a", "=> export NCCL_DEBUG=INFO"},
    }));
    INFO(text);
    check_only(told_of_job(text), part);
}

TEST_CASE("logging every collective is said to serve the search for a hang") {
    check_only(told({{"NCCL_DEBUG", "INFO"}, {"NCCL_DEBUG_SUBSYS", "INIT,BOOTSTRAP,COLL"}}),
               "while you look for a hang");
    check_only(told({{"NCCL_DEBUG", "INFO"}, {"NCCL_DEBUG_SUBSYS", "INIT,COLL,NET"}}),
               "=> export NCCL_DEBUG_SUBSYS=INIT,NET\n");
    check_only(told({{"NCCL_DEBUG", "INFO"}, {"NCCL_DEBUG_SUBSYS", "^NET"}}), "SUBSYS='^NET,COLL'");
}
