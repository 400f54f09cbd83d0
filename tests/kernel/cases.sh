# shellcheck shell=bash
# The cases. Each runs as root in an empty folder of alice's, and fails at its first command that does.

# Emulation on a busy host is slow.
wait_timeout=240

eventually() {
    local deadline=$((SECONDS + wait_timeout))
    until "$@"; do
        ((SECONDS < deadline)) || fail "this never succeeded: $*"
        sleep 2
    done
}

fail() {
    echo "$*" >&2
    exit 1
}

# step OPTION COMMAND...: two tasks on the guest's one CPU.
step() {
    as_alice timeout $((2 * wait_timeout)) srun -O -n2 --gpus=2 --unbuffered "--nccl-diag=$1" "${@:2}" >>step.log 2>&1
}

said() { grep -qsE "$1" step.log; }
saved() { grep -qsE "$1" nccl-diag/*/report.txt; }
verdict='^nccl-diag: step .*\[[a-z0-9-]+\]$'

case_healthy() {
    step on sh -c 'grep /job_ /proc/self/cgroup && grep " /tmp " /proc/self/mountinfo && exec train --steps 5'
    said 'all sums correct' || fail "the job did not finish"
    ! said '^nccl-diag: ' || fail "a healthy job was told something"
}

case_hang() {
    step on,notice=5,timeout=60 train --fault skip-init && fail "a step that was ended has status 0"
    said 'rank 1 .*\[rank-missing\]$' || fail "rank 1 was not named as missing"
    saved wait_for_dataset_lock || fail "the report lacks the stack of rank 1"
    saved ncclCommInitRank || fail "the report lacks the stack of rank 0"
}

case_unused_port() {
    ip link set storage0 up
    eventually grep -q ACTIVE /sys/class/infiniband/rxe0/ports/1/state
    step on,notice=15,timeout=30 train --fault hold-gpu &
    eventually said '^step 2 of'
    ip link set storage0 down
    eventually grep -q DOWN /sys/class/infiniband/rxe0/ports/1/state
    eventually said "$verdict"
    wait $! || true
    ! said 'rdma-error|--exclude' || fail "a port that the job does not use was blamed"
    ! saved rxe0 || fail "the report names a port that the job does not use"
}

# expect_grant_kept COMMAND...: the tasks read each other's memory when unwatched, and so they must when watched.
expect_grant_kept() {
    ! step off ptrace_grant read || fail "Yama let the tasks read each other without a grant"
    step off "$@" || fail "the tasks could not read each other even unwatched"
    step on "$@" || fail "watching took away the job's own PR_SET_PTRACER grant"
}

case_grant() {
    expect_grant_kept ptrace_grant allow ptrace_grant read
}

case_grant_in_script() {
    expect_grant_kept sh -c 'ptrace_grant allow ptrace_grant read || exit 1'
}

shows_stack() {
    as_alice nccl-diag status --stacks "$(squeue -ho %i --states=running)" >status.log 2>&1 || true
    ! grep -q ptrace_scope status.log || fail "Yama refused the stacks"
    grep -q "$1" status.log
}

case_no_probe() {
    step on,probe=off train --fault skip-op &
    eventually said '^step 2 of'
    eventually shows_stack wait_for_next_batch
}
