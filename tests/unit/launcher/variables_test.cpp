#include "launcher/variables.h"
#include "launcher/container_env.h"

#include <set>

#include "launcher/ranks.h"
#include "launcher/watch_variables.h"
#include "testing.h"

namespace nccl_diag {
namespace {

Variables changed(Variables variables, const VariableChanges& changes) {
    for (const auto& [name, value] : changes) {
        variables.erase(name);
        if (value) variables[name] = *value;
    }
    return variables;
}

const RankPlace sixth_of_eight{5, 8, 1, 4, 1, "n1", 20001};

TEST_CASE("An environment is read as getenv would") {
    const char* entries[] = {"A=1", "A=2", "B=x=y", "broken", "C=", "D=12 ", nullptr};
    const Variables variables = variables_from(entries);
    CHECK(variables == Variables{{"A", "1"}, {"B", "x=y"}, {"C", ""}, {"D", "12 "}});
    CHECK(variable_number(variables, "A") == 1U);
    for (const char* name : {"B", "C", "D", "E"}) {
        CHECK_FALSE(variable_number(variables, name));
    }
}

TEST_CASE("Our changes can be undone, except where the user has made another since") {
    const Variables user{{"KEPT", "1"}, {"EMPTY", ""}, {"LIST", "3:a:b"}};
    const Variables ours{{"NEW", "x"}, {"EMPTY", "y"}, {"LIST", "3:a:b:ours"}};
    Variables task = changed(user, undoable_changes(user, ours));
    CHECK(task.at("LIST") == "3:a:b:ours");
    CHECK(changed(task, undo_changes(task)) == user);
    task["NEW"] = "theirs";
    CHECK(changed(task, undo_changes(task)).at("NEW") == "theirs");
}

TEST_CASE("A damaged record of changes removes only itself") {
    for (const char* record : {"x", "9999:A", "1:A1:1", "1:A1:199999999999999999999999:"}) {
        const Variables task{{"A", "1"}, {"NCCL_DIAG_UNDO", record}};
        CHECK(changed(task, undo_changes(task)) == Variables{{"A", "1"}});
    }
}

TEST_CASE("PyTorch's names are set only on request, and never over the user's") {
    CHECK(rank_variables(sixth_of_eight, false, {}) == Variables{{"NCCL_DIAG_RANK", "5"},
                                                                 {"NCCL_DIAG_WORLD_SIZE", "8"},
                                                                 {"NCCL_DIAG_LOCAL_RANK", "1"},
                                                                 {"NCCL_DIAG_LOCAL_WORLD_SIZE", "4"},
                                                                 {"NCCL_DIAG_NODE_RANK", "1"},
                                                                 {"NCCL_DIAG_MASTER_ADDR", "n1"},
                                                                 {"NCCL_DIAG_MASTER_PORT", "20001"}});
    const Variables added = rank_variables(sixth_of_eight, true, {{"MASTER_PORT", "1"}});
    CHECK(added.at("RANK") == "5");
    CHECK_FALSE(added.contains("MASTER_PORT"));
}

TEST_CASE("LOCAL_RANK is a device that the task can see") {
    for (const auto& [devices, expected] : Variables{{"3", "0"}, {"0,1,2,3", "1"}, {"", "1"}}) {
        const Variables added = rank_variables(sixth_of_eight, true, {{"CUDA_VISIBLE_DEVICES", devices}});
        CHECK(added.at("LOCAL_RANK") == expected);
        CHECK(added.at("NCCL_DIAG_LOCAL_RANK") == "1");
    }
}

TEST_CASE("Neighbouring jobs and their steps get ports of their own") {
    std::set<unsigned> ports;
    for (unsigned job = 67'000'000; job < 67'000'080; ++job) {
        for (unsigned step = 0; step < 90; ++step) {
            ports.insert(master_port_of(job, step));
        }
    }
    CHECK(ports.size() == 80 * 90);
    CHECK(*ports.begin() >= 20000);
    CHECK(*ports.rbegin() < 28000);
}

TEST_CASE("The probe joins the user's preloads, and sets no variable of NCCL's") {
    const Variables added = preload_variables("/lib/libnccl-diag-probe.so", {{"LD_PRELOAD", "/mine.so"}});
    CHECK(added.at("LD_PRELOAD") == "/mine.so:/lib/${PLATFORM}/libnccl-diag-probe.so");
    CHECK(added.lower_bound("NCCL") == added.end());
    CHECK(preload_variables("/my files/libnccl-diag-probe.so", {}).empty());
}

TEST_CASE("As a profiler, the probe remembers the user's own and keeps their choice of AllGatherV") {
    CHECK(profiler_variables("/p.so", {}) ==
          Variables{{"NCCL_PROFILER_PLUGIN", "/p.so"}, {"NCCL_ALLGATHERV_ENABLE", "0"}});
    CHECK(
        profiler_variables("/p.so", {{"NCCL_PROFILER_PLUGIN", "theirs"}, {"NCCL_ALLGATHERV_ENABLE", "1"}}) ==
        Variables{{"NCCL_PROFILER_PLUGIN", "/p.so"}, {"NCCL_DIAG_USER_PROFILER", "theirs"}});
}

}  // namespace
}  // namespace nccl_diag

TEST_CASE("the changes of a launcher within another are undone with the outer one's") {
    const Variables user{{"NCCL_DEBUG", "WARN"}};
    const Variables outer =
        with_changes(user, undoable_changes(user, {{"NCCL_DEBUG", "INFO"}, {"RANK", "1"}}));
    const Variables inner = with_changes(outer, undoable_changes(outer, {{"RANK", "8"}}));
    CHECK(with_changes(inner, undo_changes(inner)) == user);
}

TEST_CASE("a passage keeps any text, and holds no variable that names a file of the host's") {
    const Variables settings{{"NCCL_IB_HCA", "=a'$(b)\n\xff"}, {"EMPTY", ""}};
    const std::string probe = "/opt/libnccl-diag-probe.so";
    const bool as_profiler = GENERATE(false, true);
    Variables ours = preload_variables(probe, {{"LD_PRELOAD", "/mine.so"}});
    if (as_profiler) ours.merge(profiler_variables(probe, {}));
    ours.insert(settings.begin(), settings.end());
    const ContainerEnv container =
        ContainerEnv::decoded(ContainerEnv::of(ours).encoded()).value_or(ContainerEnv{});
    CHECK(container.settings == settings);
    CHECK((container.probe == probe && container.as_profiler == as_profiler && container.probe_fd == -1));
    CHECK((!ContainerEnv::decoded("") && !ContainerEnv::decoded("not hex")));
}
