#include "scripts.h"

using namespace nccl_diag;
using namespace nccl_diag::env;

TEST_CASE("a sound job script raises nothing") {
    const char* text = GENERATE(
        "if a; then export NCCL_IB_DISABLE=1; elif b; then :; else export NCCL_NET=IB; fi; srun a",
        "case $1 in a) export NCCL_IB_DISABLE=1 ;; (b|c) export NCCL_NET=IB ;; esac; srun a",
        "tcp() { export NCCL_IB_DISABLE=1; }\nfunction ib\n{\nexport NCCL_NET=IB\n}\nib; srun a",
        "(export NCCL_IB_DISABLE=1; srun a); NCCL_NET=IB srun a",
        "if [ $SLURM_NNODES = 1 ]; then export NCCL_SOCKET_IFNAME=lo; srun bash -c a; fi; srun a",
        "[[ -n $A && -n $B ]] && { export CUDA_LAUNCH_BLOCKING=1; export NCCL_DEBUG=TRACE; }; srun a",
        "ip link show ib0 || export NCCL_SOCKET_IFNAME=lo; srun a",
        "NCCL_IB_SL=1; if a; then export NCCL_IB_SL; fi; srun a", "NCCL_SOCKET_IFNAME=lo srun -n1 a",
        "IF=$(a); export NCCL_SOCKET_IFNAME=${IF:-lo}; srun a",
        "A=(\n## don't\nx #it's\n); B=$(cat <<E\nit's\nE\n); C=\"$(a \"$(b \"it's\")\")\"; D=$'\\''; srun a",
        "A=$(case $1 in a) echo ')' ;; esac); f() { f; echo }; }; f; srun a",
        "srun apptainer exec --env NCCL_DEBUG=INFO,NCCL_IB_HCA=mlx5_0,mlx5_2 a.sif a",
        "#SBATCH --export=NONE\nexport NCCL_IB_SL=1; srun --export=ALL a; srun $OPTIONS a",
        "#SBATCH --export=NONE\nexport NCCL_IB_SL=1; unset SLURM_EXPORT_ENV; srun a",
        "export NCCL_IB_SL=1; srun --export=NCCL_IB_SL,PATH a");
    INFO(text);
    CHECK(told_of_job(text) == nothing);
}

TEST_CASE("a mistake is told once, wherever in a job script it is") {
    const auto [text, part] = GENERATE(table<const char*, const char*>({
        {"if a; then export NCCL_IB_DISABLE=true; else export NCCL_IB_DISABLE=0; fi; srun a", "DISABLE=1"},
        {"if a; then export NCCL_DEBGU=INFO; fi; srun a", "=> export NCCL_DEBUG=INFO"},
        {"if a; then export NCCL_NET=IB NCCL_IB_DISABLE=1; fi; srun a", "error"},
        {"unused() { export NCCL_IB_SL=99; }; srun a", "0 to 15"},
        {"f() { export NCCL_SOCKET_IFNAME=lo; }; f; srun a", "error"},
        {"export NCCL_SOCKET_IFNAME=lo; if a; then export NCCL_IB_SL=1; srun a; fi", "error"},
        {"cd a && export NCCL_SOCKET_IFNAME=lo && srun a", "error"},
        {"export NCCL_SOCKET_IFNAME=lo; srun -N ${SLURM_NNODES:-1} a", "error"},
        {"srun hostname; export NCCL_IB_SL=99; launch a", "0 to 15"},
        {"export NCCL_IB_SL=99; ./a; export NCCL_IB_SL=1; ./a", "0 to 15"},
        {"setenv NCCL_IB_SL 99; srun a", "0 to 15"},
        {"srun env -u A NCCL_IB_SL=99 a", "0 to 15"},
        {"docker run --env=NCCL_IB_SL=99 a", "0 to 15"},
        {"mpiexec -genv NCCL_IB_SL 99 a", "0 to 15"},
        {"srun bash -l -c 'NCCL_IB_SL=99 a'", "0 to 15"},
        {"export NCCL_SOCKET_IFNAM=$(a); srun a", "=> export NCCL_SOCKET_IFNAME=\"$(a)\""},
        {"#SBATCH --export=NONE\nexport NCCL_IB_SL=1; srun a; srun b", "=> srun --export=ALL"},
        {"export NCCL_IB_SL=1; srun --export=NCCL_IB_TC=1 a", "do not get NCCL_IB_SL =>"},
        {"srun -N2 NCCL_IB_SL=1 a", "for the program"},
        {"NCCL_IB_SL=1 \\ \nsrun a", "a blank follows the backslash"},
    }));
    INFO(text);
    check_only(told_of_job(text), part);
}

TEST_CASE("a script that cannot be read is refused") {
    CHECK_THROWS_AS(read_job_script("#!/usr/bin/env python3\n", "job.py", {}), UnreadableScript);
    for (const char* piece : {"a=$(", "f() { ", "if a; then "}) {
        std::string nested;
        for (int depth = 0; depth < 10000; ++depth)
            nested += piece;
        CHECK_THROWS_AS(job_of_four(nested), UnreadableScript);
    }
}
