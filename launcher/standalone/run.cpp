#include "launcher/standalone/run.h"

#include <fmt/chrono.h>
#include <fmt/core.h>

#include <algorithm>

#include "debug_log/debug_log.h"
#include "launcher/agent.h"
#include "launcher/collector.h"
#include "launcher/container_env.h"
#include "launcher/spawn.h"
#include "launcher/standalone/home_folder.h"
#include "launcher/standalone/local_processes.h"
#include "launcher/task_files.h"
#include "protocol/channel.h"
#include "settings/site.h"
#include "slurm/commands.h"
#include "util/child.h"
#include "util/complain.h"
#include "util/host_name.h"
#include "util/strings.h"

namespace nccl_diag {
namespace {

std::string fresh_step_name() {
    const std::time_t now = std::time(nullptr);
    std::tm local{};
    localtime_r(&now, &local);
    return fmt::format("{:%Y%m%d-%H%M%S}-{}", local, random_hex(2));
}

constexpr unsigned kill_wait = 30;

/// If the command is a torchrun that spans hosts, its rendezvous address is ours too.
Rendezvous rendezvous_for(const RunRequest& request, const Variables& user) {
    Rendezvous rendezvous = rendezvous_of(request.layout, user, getpid());
    const auto layout = torchrun_layout(request.command);
    if (!layout || request.layout.nodes > 0 || rendezvous.first.world_size > 1) return rendezvous;
    try {
        return rendezvous_of(*layout, user, getpid());
    } catch (const std::invalid_argument&) {
        return rendezvous;  // The arguments are bad, and torchrun will say so itself.
    }
}

class Run {
  public:
    explicit Run(const RunRequest& request)
        : command_(request.command),
          user_(variables_from(environ)),
          rendezvous_(rendezvous_for(request, user_)),
          installation_(Installation::around("/proc/self/exe", "bin")) {
        const bool gives_ranks = request.layout.processes > 0 || request.layout.nodes > 0;
        choose_settings(request.settings, gives_ranks && !is_launcher(command_));
        if (gives_ranks) forget_inherited_ranks(request.layout);
        task_.home = account_home();
        task_.node = variable_text(user_, "SLURMD_NODENAME");
        if (task_.node.empty()) task_.node = this_host_name();
        task_.step = rendezvous_.step.empty() ? fresh_step_name() : rendezvous_.step;
    }

    int run() {
        start_debug_log("run");
        debug_log("starting {} of {} processes, from rank {}, with {}", rendezvous_.processes,
                  rendezvous_.first.world_size, rendezvous_.first.rank, to_text(task_.settings));
        try {
            choose_master();
            if (task_.settings.mode != Mode::off) {
                task_.settings = with_absolute_paths(task_.settings);
                find_collector();
            } else if (task_.settings.torch_ranks || has_agent()) {
                exchange_by_file({.key = "none"});
            }
        } catch (const std::exception& error) {
            if (rendezvous_.leads || rendezvous_.first.local_rank == 0) report_unwatched(error);
            task_.settings.set_mode(Mode::off);
        }
        user_.erase(secret_variable);
        std::generate_n(std::back_inserter(files_), rendezvous_.processes, TaskFiles::fresh);
        const auto [status, ended_here] =
            run_local_processes(routed_command(), rendezvous_.processes,
                                [this](unsigned process, int exit_fd) { return prepare(process, exit_fd); });
        for (const TaskFiles& files : files_) {
            remove_task_files(files, geteuid(), getegid());
        }
        const bool ended = collector_ && collector_->finish(linger() + collector_exit_timeout);
        published_.reset();
        debug_log("exiting; the job was {}", ended || ended_here ? "ended by the collector" : "left alone");
        return (ended || ended_here) && status == 0 ? 1 : exit_like(status);
    }

  private:
    void report_unwatched(const std::exception& why) const {
        complain(task_.node + " is not watched: " + why.what() + not_watched_id);
    }

    /// The plugin's agent, or an outer run's, sees all that we start.
    bool has_agent() const { return user_.contains("NCCL_DIAG_AGENT"); }

    void choose_settings(const std::string& given, bool torch_ranks) {
        const std::string text =
            given.empty() ? std::string(trimmed(variable_text(user_, "NCCL_DIAG"))) : given;
        Site site = load_site(default_site_path);
        site.defaults.torch_ranks |= torch_ranks;
        const Settings unwatched{.torch_ranks = torch_ranks};
        task_.settings = resolve_settings(site, text.empty() ? "on" : text).value_or(unwatched);
        if (!has_agent()) return;
        if (!given.empty() && task_.settings.mode != Mode::off && rendezvous_.first.rank == 0)
            complain(
                "this is already watched, so run's --nccl-diag counts only for ranks=; give it to srun, or "
                "in NCCL_DIAG");
        task_.settings.set_mode(Mode::off);
    }

    void forget_inherited_ranks(const LayoutArguments& given) {
        std::vector<std::string> names{"RANK",      "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE",
                                       "NODE_RANK", "GROUP_RANK"};
        if (!given.master_address.empty()) names.emplace_back("MASTER_ADDR");
        if (given.master_port != 0) names.emplace_back("MASTER_PORT");
        for (const std::string& name : names) {
            user_.erase("NCCL_DIAG_" + name);
            if (task_.settings.torch_ranks) user_.erase(name);
        }
    }

    void choose_master() {
        RankPlace& first = rendezvous_.first;
        if (rendezvous_.method == Rendezvous::Method::by_file && first.master_port == 0)
            first.master_port = master_port_of(std::hash<std::string>()(rendezvous_.job), 0);
        if (rendezvous_.method != Rendezvous::Method::alone) return;
        if (first.master_address.empty()) first.master_address = "127.0.0.1";
        if (first.master_port == 0) first.master_port = port_of(open_listener(PortRange{20000, 27999}).get());
    }

    void find_collector() {
        CollectorAddress address{.host = "127.0.0.1", .key = random_hex(32)};
        if (rendezvous_.method == Rendezvous::Method::at_address) {
            address = {.host = rendezvous_.first.master_address,
                       .port = rendezvous_.collector_port(),
                       .key = derived_key(shared_secret(user_), rendezvous_.job)};
            if (rendezvous_.leads) lead_at(address);
        } else {
            if (rendezvous_.leads) {
                const std::optional<SocketAddress> own = listen_address();
                Descriptor socket = open_for_publishing(address.key, own);
                if (own) address.host = this_host_name();
                address.port = port_of(socket.get());
                start_collector(address.key, std::move(socket));
            }
            address = exchange_by_file(address);
        }
        task_.collector = fmt::format("{}:{}", address.host, address.port);
        task_.key = address.key;
        debug_log("the collector is at {}, {}", task_.collector,
                  collector_ ? "started by us" : "started by another");
    }

    /// Where to listen: like srun, on the host name's address if the site has NoInAddrAny, else on all.
    std::optional<SocketAddress> listen_address() const {
        if (!user_.contains("SLURM_JOB_ID") || !has_no_in_addr_any()) return std::nullopt;
        const auto found = unpack_addresses(run_with_timeout(home_timeout, "the name service",
                                                             [] { return look_up(this_host_name(), "0"); }));
        const auto ipv4 = std::ranges::find(found, AF_INET, &SocketAddress::ss_family);
        return ipv4 != found.end() ? *ipv4 : found.at(0);
    }

    /// A rank that is early for a script's next run reads this run's address file. So, where possible, port
    /// and key are derived from the job, and are the same for both runs.
    Descriptor open_for_publishing(std::string& key, const std::optional<SocketAddress>& own) {
        if (rendezvous_.method == Rendezvous::Method::alone) return open_listener(std::nullopt, own);
        try {
            key = derived_key(shared_secret(user_), rendezvous_.job);
            return open_listener(PortRange{rendezvous_.collector_port(), rendezvous_.collector_port()}, own);
        } catch (const std::runtime_error&) {
            return open_listener(std::nullopt, own);
        }
    }

    /// Starts the collector at that port. If another job's collector has it, our agent connects all the same,
    /// which is how that collector learns that some of its agents are not its own.
    void lead_at(const CollectorAddress& address) {
        const std::optional<SocketAddress> own = listen_address();
        Descriptor socket;
        try {
            socket = open_listener(PortRange{address.port, address.port}, own);
        } catch (const std::system_error&) {
            return complain(fmt::format(
                "this job is not watched: port {} is taken on {}. Give each job a --master-port of its own{}",
                address.port, task_.node, not_watched_id));
        }
        start_collector(address.key, std::move(socket));
    }

    /// Gives the leader's address, whose host is also the ranks' master.
    CollectorAddress exchange_by_file(CollectorAddress address) {
        if (rendezvous_.method != Rendezvous::Method::by_file) return address;
        address.step = "mpi-" + derived_key(rendezvous_.job, "name").substr(0, 16);
        address.host = this_host_name();
        if (rendezvous_.leads) {
            published_.emplace(address);
        } else {
            address = await_address(address.step);
        }
        rendezvous_.first.master_address = address.host;
        return address;
    }

    /// How long the collector may outlast the leader's own ranks, which may be the first to exit.
    Seconds linger() const {
        if (rendezvous_.method == Rendezvous::Method::alone) return 0;
        return std::min(task_.settings.thresholds.grace.value_or(0), 600.0) + 3 * collector_exit_timeout;
    }

    void start_collector(const std::string& key, Descriptor socket) {
        const StepLaunch launch{
            .settings = task_.settings,
            .step = task_.step,
            .key = key,
            .kill_wait = kill_wait,
            .command = command_,
            .linger = linger(),
            .linger_after_failure = rendezvous_.ends_together ? collector_exit_timeout : linger()};
        unsetenv(secret_variable);
        collector_.emplace(installation_, launch, std::move(socket));
    }

    /// The probe sends Apptainer through the entry program. With probe=off we do, if Apptainer is the
    /// command.
    std::vector<std::string> routed_command() {
        std::vector<std::string> command = command_;
        const bool unprobed = task_.settings.mode != Mode::off && task_.settings.probe == Probe::off;
        if (unprobed && is_apptainer(command.front()) && access(installation_.entry().c_str(), X_OK) == 0)
            user_[program_variable] = std::exchange(command.front(), installation_.entry());
        return command;
    }

    Variables prepare(unsigned process, int exit_fd) {
        task_.place = rendezvous_.place_of(process);
        task_.files = files_[process];
        task_.exit_fd = exit_fd;
        Variables added = starts_ranks(command_.front())
                              ? Variables()
                              : rank_variables(task_.place, task_.settings.torch_ranks, user_);
        try {
            if (task_.settings.mode != Mode::off) added.merge(start_agent(installation_, task_, user_));
        } catch (const std::exception& error) {
            if (task_.place.local_rank == 0) report_unwatched(error);
        }
        return with_changes(user_, undoable_changes(user_, added));
    }

    std::vector<std::string> command_;
    Variables user_;
    Rendezvous rendezvous_;
    Installation installation_;
    TaskLaunch task_;
    std::vector<TaskFiles> files_;
    std::optional<CollectorProcess> collector_;
    std::optional<PublishedAddress> published_;
};

}  // namespace

int run_watched(const RunRequest& request) {
    return Run(request).run();
}

}  // namespace nccl_diag
