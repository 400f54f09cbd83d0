#include "scripts.h"

using namespace nccl_diag;
using namespace nccl_diag::env;

namespace {

const Values files{{"env.sh", "export NCCL_IB_SL=99\n"},
                   {"lib/env.sh", "tune() {\nexport NCCL_IB_SL=$1\n}\n"},
                   {"wrap", "#!/bin/sh\nexport NCCL_IB_SL=$1\nshift\nexec \"$@\"\n"},
                   {"outer.sh", "# Ours\nsource inner.sh\n"},
                   {"loop.sh", "source loop.sh\n"},
                   {"binary", std::string("ELF\0", 4)},
                   {"/opt/env.sh", ""},
                   {"/home/a/.bashrc", ""}};

}  // namespace

TEST_CASE("settings are followed into here-documents, files and eval") {
    const auto [text, place] = GENERATE(table<const char*, const char*>({
        {"cat > w.sh << END\nexport NCCL_IB_SL=99\na\nEND\nsrun bash w.sh", "job.sh:4"},
        {"cat <<-'E' >w.sh && chmod +x w.sh\n\t:\n\texport NCCL_IB_SL=99\n\tE\nsrun ./w.sh", "job.sh:5"},
        {"W=$(mktemp); V=99\ntee $W >/dev/null <<E\nNCCL_IB_SL=$V a\nE\nsrun \"$W\"", "job.sh:5"},
        {"W=$TMP/w.$SLURM_JOB_ID.sh\ncat >$W <<E\nV=99\nE\ncat >>$W <<E\nexport NCCL_IB_SL=\\$V\nE\nsrun sh "
         "$W",
         "job.sh:8"},
        {"cat > w.sh <<E\nexport NCCL_IB_SL=99\nE\n. $PWD/w.sh; srun a", "job.sh:4"},
        {"echo 'export NCCL_IB_SL=99' > w.sh; echo a >> w.sh; srun bash w.sh 2>&1", "job.sh:3"},
        {"srun bash <<E\nexport NCCL_IB_SL=99\nE\n", "job.sh:4"},
        {"cat <<E | srun apptainer exec a.sif bash -s\nexport NCCL_IB_SL=99\nE\n", "job.sh:4"},
        {"srun bash <<< 'NCCL_IB_SL=99 a'", "job.sh:3"},
        {"sbatch <<E\n#!/bin/sh\n#SBATCH -N2\nexport NCCL_SOCKET_IFNAME=lo\nsrun a\nE\n", "job.sh:6"},
        {"sbatch -N2 --wrap 'NCCL_SOCKET_IFNAME=lo srun a'", "job.sh:3"},
        {"eval \"export NCCL_IB_SL=99\"; srun a", "job.sh:3"},
        {"OUT=$(NCCL_IB_SL=99 srun a)", "job.sh:3"},
        {"f() {\nNCCL_IB_SL=$1 a\n}; export -f f; srun bash -c 'f 99'", "job.sh:4"},
        {"source env.sh; srun a", "env.sh:1"},
        {"D=$(cd \"$(dirname \"${BASH_SOURCE[0]}\")\" && pwd); . \"$D/env.sh\"; srun a", "env.sh:1"},
        {"cd $SLURM_SUBMIT_DIR/lib; source ./env.sh; tune 99; srun a", "lib/env.sh:2"},
        {"(cd lib); srun bash -eo pipefail env.sh", "env.sh:1"},
        {"srun ./wrap 99 python t.py", "wrap:2"},
        {"mpirun -np 8 bash wrap 99 a", "wrap:2"},
    }));
    INFO(text);
    const JobScript script = job_of_four(text, files);
    const Findings findings = findings_of(script);
    REQUIRE(findings.size() == 1);
    CHECK(findings.front().place == place);
    CHECK(findings.front().severity != Severity::note);
    CHECK(unread_in(script) == nothing);
}

TEST_CASE("a file is also looked for beside the job script") {
    const JobScript script =
        job_of_four("source env.sh; tune 99; srun a", {{"lib/env.sh", files.at("lib/env.sh")}}, "lib/job.sh");
    check_only(told(findings_of(script)), "NCCL_IB_SL=99");
}

TEST_CASE("the lines that were not read are named") {
    const auto [text, part] = GENERATE(table<const char*, const char*>({
        {"source absent.sh; srun a", "job.sh:3-3 absent.sh is absent"},
        {"source outer.sh", "outer.sh:2-2 inner.sh is absent"},
        {". $SITE/env.sh", "job.sh:3-3 $SITE/env.sh has a path"},
        {"cd $WORK; source env.sh", "env.sh has a path"},
        {"source <(a)", "job.sh:3-3"},
        {"source /home/a/.bashrc", "sets up the shell"},
        {"srun --container-image=a bash /opt/env.sh", "is in the container"},
        {"module load nccl", "what module sets"},
        {"conda activate a", "what conda sets"},
        {"srun conda run -n a python t.py", "what conda sets"},
        {"eval \"$(a)\"", "what eval runs"},
        {"export $(cat .env | xargs)", "the names that it sets"},
        {"export NCCL_IB_HCA=$(a); srun a", "the value of NCCL_IB_HCA"},
        {"for v in a b; do NCCL_ALGO=$v srun a; done", "the value of NCCL_ALGO"},
        {"srun \\\n bash absent.sh", "job.sh:3-4 absent.sh"},
        {"srun ./absent.sh", "./absent.sh"},
        {"srun ./select_gpu python t.py", "./select_gpu"},
        {"mpirun -np 8 absent.sh", "absent.sh"},
        {"srun apptainer exec a.sif /work/absent.sh", "/work/absent.sh"},
        {"torchrun --no-python absent.sh", "absent.sh"},
        {"srun \"$@\"", "the command"},
        {"srun bash -c \"$COMMAND\"", "the command"},
        {"env $SETTINGS python t.py", "the command"},
        {"mpirun -np 8 $COMMAND", "the command"},
        {"if a; then C=b; else C=c; fi; $C", "the command"},
        {"f() {\nsource $1\n}; f absent.sh", "job.sh:4-4 absent.sh"},
        {"curl a | bash", "its input"},
        {"python - <<E\nimport os\nos.environ['NCCL_IB_SL'] = '99'\nE\n", "job.sh:4-5"},
        {"python -c \"import os; os.environ['NCCL_IB_SL'] = '99'\"", "NCCL_IB_SL is set in a way"},
        {"cat > w.sh <<E\nexport NCCL_IB_SL=99\nE\nsrun a", "job.sh:4-4"},
        {"echo NCCL_IB_SL=99 >> ~/.nccl.conf; srun a", "job.sh:3-3"},
        {"a > env.sh; source env.sh", "is written by commands"},
        {"sed -i s/99/1/ env.sh; source env.sh", "is written by commands"},
        {"ssh a 'NCCL_IB_SL=99 b'", "the command that ssh runs"},
        {"submit --with NCCL_IB_SL=99", "NCCL_IB_SL is set in a way"},
        {"trap 'bash absent.sh' USR1", "absent.sh"},
        {"trap f EXIT; f() { source absent.sh; }", "absent.sh"},
        {"A=1 source absent.sh", "absent.sh"},
        {"command . absent.sh", "absent.sh"},
        {"uv run ./absent.sh", "absent.sh"},
        {"srun --cpu-freq high absent.sh", "absent.sh is given to a program"},
        {"srun select_gpu python t.py", "select_gpu"},
        {"{ echo a; echo b; } > w.sh; srun bash w.sh", "is written by commands"},
        {"printf -v NCCL_IB_SL 99; export NCCL_IB_SL", "the value of NCCL_IB_SL"},
        {"declare -n r=NCCL_IB_SL", "with -n"},
        {"docker run --env-file a b", "--env-file"},
        {"srun --task-prolog=a b", "--task-prolog"},
        {"srun -n1 a : -n2 b", "heterogeneous"},
        {":\nexport A='b\nc\nsrun a\n", "job.sh:4-6"},
    }));
    INFO(text);
    check_only(unread_in(job_of_four(text, files)), part);
}

TEST_CASE("a script that was read whole has no unread lines") {
    const char* text = GENERATE(
        "export NCCL_DEBUG=INFO NCCL_DEBUG_FILE=$SCRATCH/%h.%p; echo \"NCCL_DEBUG=$NCCL_DEBUG\"; srun python "
        "t.py \"$@\"",
        "H=$(scontrol show hostnames | head -n1); IP=$(srun -N1 -n1 -w $H hostname -i); srun a $IP",
        "srun ./binary; srun ./train; srun $BUILD/all_reduce_perf -b $SIZE", "module purge; module list",
        "case $1 in *.sh|$A) a ;; (b) c ;; esac", "if [[ -n $A && $B == c && $D ]]; then srun a; fi",
        "chmod +x absent.sh; cp absent.sh b; which bash; env | grep NCCL_DEBUG=",
        "unused() { source absent.sh; }", "source loop.sh", "nccl-diag sweep \"$@\"",
        "srun python t.py --shell bash --steps 1", "trap 'sbatch $0' USR1",
        "srun apptainer exec --nv -B /a $IMAGE python t.py", "mpirun -np $N ./train $SIZE",
        "C='python t.py'; srun $C", "A=(); E=; $E srun \"${A[@]}\" a",
        "while read -r a; do b $a; done < hosts");
    INFO(text);
    CHECK(unread_in(job_of_four(text, files)) == nothing);
}

TEST_CASE("a here-document whose delimiter is indented takes in the rest of the script") {
    const JobScript script = job_of_four("cat > a <<E\nb\n  E\nsrun a\n");
    check_only(told(script.findings), "never ends");
    check_only(unread_in(script), "job.sh:4-6");
}

TEST_CASE("an empty script gets no all-clear") {
    check_only(told(read_job_script(" \n", "job.sh", {}).findings), "the script is empty");
}

TEST_CASE("a wrapper that a branch has written is not held against the step's size") {
    CHECK(
        told_of_job("if a; then cat > w.sh <<E\nexport NCCL_SOCKET_IFNAME=lo\nE\nfi; source w.sh; srun a") ==
        nothing);
}
