#include "launcher/standalone/home_folder.h"

#include <pwd.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <unistd.h>

#include <csignal>
#include <stdexcept>
#include <thread>

#include "launcher/spawn.h"
#include "util/child.h"
#include "util/clock.h"
#include "util/counted_texts.h"
#include "util/files.h"
#include "util/signal_timer.h"

namespace nccl_diag {
namespace {

constexpr long wait_for_leader = 10;
/// The leader's command may be over before the others have looked for its address.
constexpr std::chrono::seconds min_time_published{2};

void keep_published(const CollectorAddress& address, int link) {
    // This process must outlive a signal that is sent to the whole job, or by name to `nccl-diag`.
    sigset_t all;
    sigfillset(&all);
    sigprocmask(SIG_BLOCK, &all, nullptr);
    prctl(PR_SET_NAME, "address-keeper");
    std::fill_n(program_invocation_name, read_file("/proc/self/cmdline").value_or("").size(), '\0');
    SignalTimer end(SIGKILL);
    end.fire_in(home_timeout);
    const std::string path = publish_address(address);
    end.fire_in(0);
    char byte = 0;
    if (write(link, &byte, 1) == 1) {
        while (read(link, &byte, 1) > 0) {
        }
    }
    end.fire_in(home_timeout);
    unlink(path.c_str());
}

}  // namespace

std::string account_home() try {
    return run_with_timeout(home_timeout, "the user database", [] {
        const passwd* account = getpwuid(getuid());
        return account != nullptr ? account->pw_dir : "";
    });
} catch (const std::runtime_error&) {
    return {};
}

std::string shared_secret(const Variables& variables) try {
    if (std::string given = variable_text(variables, secret_variable); !given.empty()) return given;
    const std::string home = variables.contains("HOME") ? variables.at("HOME") : account_home();
    if (home.empty()) throw std::runtime_error("there is no home folder");
    return run_with_timeout(home_timeout, home, [&] { return secret_in(home, "secret"); });
} catch (const std::runtime_error& error) {
    throw std::runtime_error(std::string(error.what()) + "; or set " + secret_variable + " on all hosts");
}

PublishedAddress::PublishedAddress(const CollectorAddress& address) {
    Descriptor other_end;
    std::tie(keeper_, other_end) = socket_pair();
    start_detached(other_end.get(), [&](int link) { keep_published(address, link); });
    other_end.reset();
    char byte = 0;
    if (!wait_until(keeper_.get(), POLLIN, monotonic_seconds() + home_timeout) ||
        read(keeper_.get(), &byte, 1) != 1) {
        throw std::runtime_error("the home folder did not answer");
    }
    published_at_ = std::chrono::steady_clock::now();
}

PublishedAddress::~PublishedAddress() {
    std::this_thread::sleep_until(published_at_ + min_time_published);
    shutdown(keeper_.get(), SHUT_WR);
    // A script's next run publishes under the same name, and its file must not be the one that is removed.
    wait_until(keeper_.get(), POLLIN, monotonic_seconds() + home_timeout);
}

CollectorAddress await_address(const std::string& name) {
    const auto look = [&]() -> std::string {
        const double deadline = monotonic_seconds() + wait_for_leader;
        for (double pause = 0.005; monotonic_seconds() < deadline; pause = std::min(pause * 2, 0.5)) {
            if (const auto found = find_collectors(geteuid(), name); !found.empty())
                return counted_texts({found[0].host, std::to_string(found[0].port), found[0].key});
            std::this_thread::sleep_for(std::chrono::duration<double>(pause));
        }
        throw std::runtime_error(
            "rank 0 left no address in ~/.nccl-diag. If the nodes share no home folder, add --master-addr "
            "and set NCCL_DIAG_SECRET");
    };
    const auto parts = uncounted_texts(run_with_timeout(wait_for_leader + 2, "the home folder", look));
    return {name, parts.at(0), static_cast<unsigned>(std::stoul(parts.at(1))), parts.at(2)};
}

}  // namespace nccl_diag
