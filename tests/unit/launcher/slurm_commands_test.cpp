#include <sys/stat.h>

#include "slurm/commands.h"
#include "testing.h"
#include "util/files.h"

namespace nccl_diag {
namespace {

/// Job 7 runs on n1 and n2. Job 9 is the last task of an array, which has the array's own id.
constexpr const char* fake_squeue = R"(
case "$*" in
    *=7\ *JobArrayID:) echo "7|7" ;;
    *=9\ *JobArrayID:) printf '8|9_0\n9|9_1\n' ;;
    *Comment:*) echo "${COMMENT-(null)}<end-of-field>" ;;
    *UserID:*) echo "1000|1|2<end-of-field>" ;;
    *WorkDir:*) echo "/home/a|b<end-of-field>" ;;
    *ExcNodes:*) echo "n9<end-of-field>" ;;
    *Partition:*) echo "main|n[1-2]||(null)<end-of-field>" ;;
esac)";

/// Puts scripts in the place of Slurm's commands, and records those that act.
class FakeSlurm {
  public:
    FakeSlurm() {
        add("squeue", fake_squeue);
        for (const char* name : {"scancel", "scontrol"}) {
            add(name, "{ echo ${0##*/} \"$@\" $SCANCEL_STATE; cat; } >>" + folder_.path() + "/calls");
        }
        setenv("PATH", (folder_.path() + ":" + path_).c_str(), 1);
    }
    ~FakeSlurm() { setenv("PATH", path_.c_str(), 1); }

    void add(const std::string& name, const std::string& script) const {
        chmod(folder_.write(name, "#!/bin/sh\n" + script + "\n").c_str(), 0700);
    }
    std::string calls() const { return read_file(folder_.path() + "/calls").value_or(""); }

  private:
    TempFolder folder_;
    std::string path_ = getenv("PATH");
};

TEST_CASE("Killing a step never reaches the rest of its job or array") {
    const FakeSlurm slurm;
    for (const char* step : {"7", "7.", "7.batch", "7.0 8", "-u.0", "404.0"}) {
        INFO(step);
        CHECK_FALSE(kill_step(step).empty());
    }
    setenv("SCANCEL_STATE", "PENDING", 1);
    CHECK(kill_step("7.3").empty());
    unsetenv("SCANCEL_STATE");
    CHECK(kill_step("9.0").empty());
    CHECK(slurm.calls() == "scancel 7.3\nscancel 9_1.0\n");
}

TEST_CASE("A command's failure is told in its own words") {
    const FakeSlurm slurm;
    slurm.add("scancel", "printf 'Access denied\\nmore\\n' >&2; exit 1");
    CHECK(kill_step("7.0") == "scancel failed: Access denied");
}

TEST_CASE("A comment keeps what it said, and gains only plain text") {
    const FakeSlurm slurm;
    CHECK(append_comment("7", "a\nb").empty());
    slurm.add("squeue", std::string("COMMENT='mine|too'") + fake_squeue);
    CHECK(append_comment("7", "c").empty());
    CHECK(slurm.calls() ==
          "scontrol update JobId=7 Comment=a b\nscontrol update JobId=7 Comment=mine|too; c\n");
}

TEST_CASE("A job's facts are read") {
    const FakeSlurm slurm;
    const JobFacts facts = job_facts("7").value();
    CHECK(std::tuple(facts.uid, facts.batch, facts.restarts) == std::tuple(1000U, true, 2));
    CHECK(facts.work_dir == "/home/a|b");
    CHECK_FALSE(job_facts("404"));
}

TEST_CASE("A requeue excludes a node only if another can take its place") {
    const std::pair<std::string, std::string> rows[] = {
        {"n3|h100|gpu:8|64|1000|idle", "n[2,9]"}, {"n3|h100|gpu:8|96|1000|alloc", "n[2,9]"},
        {"n3|h100|gpu:8|64|1000|drain", "n9"},    {"n3|h100|gpu:8|64|1000|idle*", "n9"},
        {"n3|a100|gpu:8|64|1000|idle", "n9"},     {"n9|h100|gpu:8|64|1000|idle", "n9"},
    };
    for (const auto& [spare, excluded] : rows) {
        const FakeSlurm slurm;
        slurm.add("sinfo", "echo 'n1|h100|gpu:8|64|1000|alloc\nn2|h100|gpu:8|64|1000|alloc\n" + spare + "'");
        CHECK(requeue_job("7", {"n2"}).empty());
        INFO(spare << "\n" << slurm.calls());
        CHECK(slurm.calls().ends_with("requeue 7\nupdate JobId=7 StartTime=now ExcNodeList=" + excluded +
                                      "\n"));
        CHECK(contains(slurm.calls(), "no node can replace n2") == (excluded == "n9"));
    }
}

}  // namespace
}  // namespace nccl_diag
