#include <fcntl.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "launcher/collector.h"
#include "launcher/exit_links.h"
#include "launcher/spawn.h"
#include "launcher/task_files.h"
#include "protocol/user_files.h"
#include "testing.h"
#include "util/child.h"
#include "util/files.h"

namespace nccl_diag {
namespace {

int status_of_child(pid_t pid) {
    int status = -1;
    waitpid(pid, &status, 0);
    return status;
}

TEST_CASE("A program gets the descriptors and variables that it is given, and no others") {
    const TempFolder folder;
    const std::string path = folder.write("out", "");
    const Descriptor stray(fcntl(STDERR_FILENO, F_DUPFD, 50));
    const Descriptor out(open(path.c_str(), O_WRONLY | O_CLOEXEC));
    const char* script = "echo $A ${HOME-none} >&3; [ ! -e /proc/self/fd/50 ] && ! read -r line";
    const pid_t pid =
        spawn_program({"/bin/sh", "-c", script}, {{"A", "1"}}, {out.get()}, SpawnAs::detached_child);
    CHECK(status_of_child(pid) == 0);
    CHECK(read_file(path) == "1 none\n");
}

TEST_CASE("A sibling is the child of its starter's parent") {
    const pid_t task = fork();
    if (task == 0) {
        spawn_program({"/bin/sh", "-c", "exit 9"}, {}, {}, SpawnAs::sibling);
        _exit(wait(nullptr) < 0 ? 0 : 1);
    }
    CHECK(status_of_child(task) == 0);
    CHECK(status_of_child(-1) == 9 << 8);
}

TEST_CASE("An orphan is nobody's child here") {
    const pid_t task = fork();
    if (task == 0) {
        const pid_t orphan = spawn_program({"/bin/sleep", "60"}, {}, {}, SpawnAs::orphan);
        _exit(wait(nullptr) < 0 && kill(orphan, SIGKILL) == 0 ? 0 : 1);
    }
    CHECK(status_of_child(task) == 0);
    CHECK_THROWS_AS(spawn_program({"/no/such"}, {}, {}, SpawnAs::orphan), std::system_error);
    CHECK(wait(nullptr) < 0);
}

TEST_CASE("Work with a timeout gives its result or an error, and leaves no child") {
    CHECK(run_with_timeout(60, "it", [] { return std::string(100'000, 'x'); }).size() == 100'000);
    CHECK_THROWS_WITH(run_with_timeout(60, "it", []() -> std::string { throw std::runtime_error("why"); }),
                      "why");
    CHECK_THROWS_WITH(run_with_timeout(1, "it", [] { return std::to_string(pause()); }),
                      "it did not answer in 1 s");
    CHECK(wait(nullptr) < 0);
}

TEST_CASE("A program that cannot be run is an error, and leaves no child") {
    CHECK_THROWS_AS(spawn_program({"/no/such"}, {}, {}, SpawnAs::detached_child), std::system_error);
    CHECK(wait(nullptr) < 0);
}

TEST_CASE("An agent hears its own task's status, and one that never answers is not waited for") {
    ExitLinks links(2, 0.1);
    const pid_t agent = fork();
    if (agent == 0) {
        const Descriptor end = links.keep_agent_end(1);
        int status = 0;
        _exit(read(end.get(), &status, sizeof status) == sizeof status ? status : 0);
    }
    links.drop_agent_end(1);
    links.report_exit(0, 41);
    links.report_exit(1, 42);
    CHECK(status_of_child(agent) == 42 << 8);
}

TEST_CASE("The collector's port is in the range, while the range has one") {
    const Descriptor any = open_listener({});
    const unsigned taken = port_of(any.get());
    CHECK_THROWS_AS(open_listener(PortRange{taken, taken}), std::system_error);
    const unsigned port = port_of(open_listener(PortRange{taken, taken + 20}).get());
    CHECK((port > taken && port <= taken + 20));
}

TEST_CASE("The collector is told the nodes, and tells whether it ended the step") {
    const TempFolder folder;
    const Installation installation{folder.path()};
    const char* script = "#!/bin/sh\n[ \"$NCCL_DIAG_KEY $(cat <&4)\" = 'key n1\nn3' ] && printf E >&4\n";
    chmod(folder.write("libexec/nccl-diag/nccl-diag-collector", script).c_str(), 0700);
    for (const std::string last : {"n3", "other"}) {
        CollectorProcess collector(installation, {.step = "1.0", .key = "key", .task_nodes = {"n1", last}},
                                   open_listener({}));
        CHECK(collector.finish(60) == (last == "n3"));
        wait(nullptr);
    }
}

TEST_CASE("An installation is found from any of its files, through links") {
    const TempFolder folder;
    const std::string link = folder.path() + "/link.so";
    std::filesystem::create_symlink(folder.write("opt/lib/nccl-diag/plugin.so", ""), link);
    CHECK(Installation::around(link, "lib/nccl-diag").prefix ==
          std::filesystem::canonical(folder.path()) / "opt");
}

TEST_CASE("Removing a log folder follows no link") {
    const TempFolder folder;
    const std::string precious = folder.write("other/precious", "");
    const std::string logs = folder.path() + "/logs";
    std::filesystem::create_symlink("other", logs);
    remove_task_files({logs}, getuid(), getgid());
    CHECK(std::filesystem::exists(precious));

    std::filesystem::remove(logs);
    folder.write("logs/1.log", "");
    std::filesystem::create_symlink("../other", logs + "/link");
    remove_task_files({logs}, getuid() + 1, getgid());
    CHECK(std::filesystem::exists(logs));
    remove_task_files({logs}, getuid(), getgid());
    CHECK_FALSE(std::filesystem::exists(logs));
    CHECK(std::filesystem::exists(precious));
}

}  // namespace
}  // namespace nccl_diag
