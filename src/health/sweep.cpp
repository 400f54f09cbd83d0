#include "health/sweep.h"

#include <fmt/core.h>

#include <algorithm>
#include <filesystem>
#include <memory>
#include <set>

#include "health/running.h"
#include "health/sweep_findings.h"
#include "host/nic_counters.h"
#include "present/test_start.h"
#include "slurm/hostlist.h"
#include "util/files.h"
#include "util/format.h"
#include "util/strings.h"

namespace nccl_diag::health {
namespace {

using Words = std::vector<std::string>;
using Members = std::vector<const NodeResult*>;

struct StepResult {
    std::vector<Document> told;  ///< Each line of JSON that it printed.
    std::string errors;
    bool timed_out = false;
    int status = 0;
};

/// The command lines of a sweep's steps.
struct StepCommands {
    const SweepOptions& options;
    std::string job;
    unsigned steps = 0;

    Words srun(const Members& members, int tasks, const std::string& watching, const char* mpi) const {
        Words names;
        for (const NodeResult* member : members)
            names.push_back(member->node.name);
        // A request in the environment does no harm where the plugin is absent.
        return {"env",
                "NCCL_DIAG=" + watching,
                std::string(announce_variable) + "=1",
                "srun",
                "--jobid=" + job,
                "--overlap",
                "--whole",
                "--input=none",
                "--export=ALL",
                "--kill-on-bad-exit=1",
                std::string("--mpi=") + mpi,
                fmt::format("--nodes={}", names.size()),
                fmt::format("--ntasks={}", names.size() * tasks),
                fmt::format("--ntasks-per-node={}", tasks),
                "--nodelist=" + compress_hostlist(names)};
    }

    Words check(const NodeResult& node) const {
        Words words = srun({&node}, 1, "off", "none");
        words.insert(words.end(),
                     {options.program, "check", "--json",
                      fmt::format("--deadline={:.1f}", std::clamp(options.deadline / 2, 0.1, 30.0))});
        return words;
    }

    /// A step that needs nothing of ours.
    Words empty_step(const NodeResult& node) const {
        Words words = srun({&node}, 1, "off", "none");
        words.emplace_back("/bin/true");
        return words;
    }

    Words nccl(const Members& members, const char* operation, const std::string& label) const {
        int gpus = options.gpus_per_node;
        for (const NodeResult* member : members) {
            const int own = std::max(1, gpus_of(*member));
            if (options.gpus_per_node < 0) gpus = gpus < 0 ? own : std::min(gpus, own);
        }
        Words words =
            srun(members, std::max(gpus, 1),
                 fmt::format("watch,notice={:.1f},dir={}", std::clamp(options.deadline / 2, 1.0, 10.0),
                             escaped_value(options.folder + '/' + label)),
                 "pmix");
        words.insert(words.end(),
                     {options.program, "bench", "--json", std::string("--op=") + operation, "--iterations=10",
                      "--size=" + options.size, fmt::format("--deadline={:.1f}", options.deadline + 10)});
        if (!options.net.empty()) words.push_back("--net=" + options.net);
        if (!options.tune.empty()) words.push_back("--tune=" + options.tune);
        if (!options.interface.empty())
            words.insert(words.begin() + 1, "NCCL_SOCKET_IFNAME==" + options.interface);
        return words;
    }

    Words tcp(const Members& members) {
        std::string peers;
        for (const NodeResult* member : members) {
            const std::string address = address_on(*member, options.interface);
            peers +=
                fmt::format("{}={},", member->node.name, address.empty() ? member->node.address : address);
        }
        // Below the ephemeral ports, and another each time, so that a port in use fails one trial only.
        const unsigned port = 20'000 + (leading_number(job).value_or(0) * 101 + ++steps) % 9973;
        Words words = srun(members, 1, "off", "none");
        words.insert(words.end(), {options.tcp_program, "--peers", peers, "--port", std::to_string(port),
                                   "--deadline", std::to_string(static_cast<int>(options.deadline) + 10)});
        return words;
    }
};

/// The watchdog's verdict, or else the line that says most.
std::string complaint_in(const StepResult& result) {
    if (std::string cause = told_cause(result.errors); !cause.empty()) return cause;
    const auto lines = pieces_of(result.errors, "\n");
    for (const char* sign : {"NCCL WARN", "nccl-diag: ", " failed", "error"}) {
        for (const std::string_view line : lines) {
            if (const auto at = line.find(sign); at != std::string_view::npos)
                return std::string(line.substr(*sign == 'N' ? at : 0, 200));
        }
    }
    return result.timed_out ? "" : fmt::format("status {}", result.status);
}

/// `tellers` is how many tasks should each have told a rate, or rows.
void read_outcome(Trial& trial, const StepResult& result, const Members& members, std::size_t tellers) {
    bool wrong = false;
    for (const Document& told : result.told) {
        const Document& row = told["rows"].items().empty() ? told : told["rows"].items().back();
        const double rate = row[row["gb_per_s"].known() ? "gb_per_s" : "bus_gb_per_s"].number();
        trial.rate = &told == result.told.data() ? rate : std::min(trial.rate, rate);
        wrong |= row["wrong"].number() > 0;
        for (const Document& finding : told["findings"].items()) {
            wrong |= finding["cause"].text() == "wrong-values";
            trial.note = finding["summary"].text();
        }
    }
    const bool whole = result.status == 0 && result.told.size() == tellers;
    trial.outcome = wrong              ? Outcome::wrong
                    : result.timed_out ? Outcome::timed_out
                    : whole            ? Outcome::passed
                                       : Outcome::failed;
    const bool started = std::ranges::all_of(members, [&](const NodeResult* member) {
        return result.errors.find(start_line(member->node.name)) != std::string::npos;
    });
    if (!started && !wrong && trial.outcome != Outcome::passed) trial.outcome = Outcome::not_started;
    if (trial.outcome != Outcome::passed && trial.note.empty()) trial.note = complaint_in(result);
}

NicCounters counters_in(const Document& check) {
    const Document& listed = check["node"]["counters"];
    NicCounters counters;
    for (const std::string& name : listed.keys())
        counters[name] = listed[name].integer();
    return counters;
}

class Sweeper {
  public:
    Sweeper(const NodeChoice& choice, const SweepOptions& options,
            const std::function<void(const std::string&)>& tell)
        : options_(options),
          tell_(tell),
          allocation_(choice, options.minutes),
          commands_{options, allocation_.job()} {
        for (const SweptNode& node : choice.nodes)
            sweep_.nodes.push_back({node});
    }

    Sweep run() {
        check_nodes();
        std::vector<int> gpus;
        for (const NodeResult& node : sweep_.nodes) {
            if (node.check.known()) gpus.push_back(gpus_of(node));
        }
        const std::size_t without = std::ranges::count(gpus, 0);
        sweep_.with_nccl =
            options_.gpus_per_node > 0 || (options_.gpus_per_node < 0 && 2 * without < gpus.size());
        sweep_.findings = compare_nodes(sweep_.nodes, sweep_.with_nccl, options_.interface);
        sweep_.paired = sound_nodes();
        if (sweep_.paired.size() < 2) return std::move(sweep_);

        const Search search{static_cast<int>(sweep_.paired.size()), options_.all_pairs,
                            options_.slow_percent / 100.0};
        sweep_.located = locate(search, [&](std::vector<Trial>& round) { run_round(round); });
        for (HealthFinding& finding : pair_findings(sweep_))
            sweep_.findings.push_back(std::move(finding));
        if (!options_.all_to_all.empty()) load_all_links();
        count_drops();
        return std::move(sweep_);
    }

  private:
    std::vector<int> sound_nodes() const {
        const std::set<std::string> blamed = nodes_to_spare(sweep_.findings);
        std::vector<int> sound;
        for (int index = 0; index < std::ssize(sweep_.nodes); ++index) {
            if (sweep_.nodes[index].check.known() && !blamed.contains(sweep_.nodes[index].node.name))
                sound.push_back(index);
        }
        return sound;
    }

    std::vector<StepResult> run_steps(const std::vector<Words>& commands, double seconds) {
        std::vector<StepResult> results(commands.size());
        std::map<std::size_t, std::unique_ptr<Running>> running;
        bool troubled = false;
        for (std::size_t next = 0; next < commands.size() || !running.empty();) {
            for (; next < commands.size() && std::ssize(running) < options_.parallel; ++next)
                running[next] = std::make_unique<Running>(commands[next], seconds);
            try {
                pause_briefly();
            } catch (const std::runtime_error&) {
                for (auto& [index, step] : running)
                    step->end();
                throw;
            }
            std::erase_if(running, [&](const auto& entry) {
                Running& step = *entry.second;
                if (!step.finished()) return false;
                StepResult& result = results[entry.first];
                result = {{}, step.errors(), step.timed_out(), step.status()};
                troubled |= result.timed_out || result.status != 0;
                const std::string output = step.output();
                for (const std::string_view line : pieces_of(output, "\n")) {
                    if (auto told = Document::parse(line); told && (*told)["schema"].known())
                        result.told.push_back(std::move(*told));
                }
                return true;
            });
        }
        // Otherwise every node that is left would seem to fail.
        if (troubled && !allocation_.alive())
            throw std::runtime_error("job " + allocation_.job() +
                                     " is no longer running, so nobody is blamed; see --time");
        return results;
    }

    void check_nodes() {
        for (const char* again : {"", " again"}) {
            std::vector<NodeResult*> asked;
            std::vector<Words> commands;
            for (NodeResult& node : sweep_.nodes) {
                if (node.check.known()) continue;
                asked.push_back(&node);
                commands.push_back(commands_.check(node));
            }
            if (asked.empty()) return;
            const bool last = *again != '\0';
            for (std::size_t index = 0; last && index < asked.size(); ++index)
                commands.push_back(commands_.empty_step(*asked[index]));
            tell_(fmt::format("checking {}{}", count_text(asked.size(), "node"), again));
            const auto results = run_steps(commands, options_.deadline);
            for (std::size_t index = 0; index < asked.size(); ++index) {
                const StepResult& result = results[index];
                if (!result.told.empty()) asked[index]->check = result.told.front();
                asked[index]->silence = result.timed_out
                                            ? "did not answer within " + duration_text(options_.deadline)
                                            : "could not run its check: " + complaint_in(result);
                asked[index]->lost = last && result.timed_out && results[asked.size() + index].timed_out;
            }
        }
        if (std::ranges::none_of(sweep_.nodes, [](auto& node) { return node.check.known(); }) &&
            sweep_.nodes.size() > 1)
            throw std::runtime_error("no node ran its check, so nobody is blamed. The first " +
                                     sweep_.nodes[0].silence);
    }

    void keep_if_failed(const Trial& trial, const StepResult& result, const std::string& label) const {
        std::error_code ignored;
        if (trial.outcome == Outcome::passed)
            std::filesystem::remove_all(options_.folder + '/' + label, ignored);
        else
            replace_file(options_.folder + '/' + label + ".log", result.errors);
    }

    void run_round(std::vector<Trial>& round) {
        std::vector<Words> commands;
        Words labels;
        std::vector<Members> pairs;
        for (const Trial& trial : round) {
            const Members pair{&sweep_.nodes[sweep_.paired[trial.one]],
                               &sweep_.nodes[sweep_.paired[trial.other]]};
            pairs.push_back(pair);
            labels.push_back(fmt::format("{}-{}-{}", trial.round, pair[0]->node.name, pair[1]->node.name));
            commands.push_back(sweep_.with_nccl ? commands_.nccl(pair, "all-reduce", labels.back())
                                                : commands_.tcp(pair));
        }
        tell_(fmt::format("round {}: {} over {}", round.front().round, count_text(round.size(), "pair"),
                          sweep_.with_nccl ? "NCCL" : "TCP"));
        const auto results = run_steps(commands, options_.deadline);
        for (std::size_t index = 0; index < round.size(); ++index) {
            read_outcome(round[index], results[index], pairs[index], sweep_.with_nccl ? 1 : 2);
            keep_if_failed(round[index], results[index], labels[index]);
        }
    }

    void load_all_links() {
        Members members;
        std::vector<int> sound = sound_nodes();
        for (const int untested : sweep_.located.untested)
            std::erase(sound, sweep_.paired[untested]);
        members.reserve(sound.size());
        for (const int index : sound)
            members.push_back(&sweep_.nodes[index]);
        if (members.size() < 2) return;
        tell_(fmt::format("all-to-all on {} nodes, from {} memory", members.size(), options_.all_to_all));
        const bool from_gpu = options_.all_to_all == "gpu";
        const Words command =
            from_gpu ? commands_.nccl(members, "all-to-all", "all-to-all") : commands_.tcp(members);
        const StepResult result = run_steps({command}, 2 * options_.deadline).front();
        Trial trial;
        read_outcome(trial, result, members, from_gpu ? 1 : members.size());
        keep_if_failed(trial, result, "all-to-all");
        sweep_.all_to_all = Document::object({{"memory", options_.all_to_all},
                                              {"nodes", members.size()},
                                              {"result", word_for(trial.outcome)},
                                              {"gb_per_s", trial.rate}});
        if (trial.outcome == Outcome::passed) return;
        sweep_.findings.push_back(
            {.cause = "all-to-all",
             .summary = fmt::format("the all-to-all {} on nodes that work in pairs{}{}",
                                    word_for(trial.outcome), trial.note.empty() ? "" : ": ", trial.note),
             .next = "--all-pairs finds a single bad link, and `nccl-diag fabric` shows congestion"});
    }

    void count_drops() {
        tell_("reading the adapters' counters");
        std::vector<Words> commands;
        commands.reserve(sweep_.paired.size());
        for (const int index : sweep_.paired)
            commands.push_back(commands_.check(sweep_.nodes[index]));
        const auto results = run_steps(commands, options_.deadline);
        for (std::size_t index = 0; index < results.size(); ++index) {
            NodeResult& node = sweep_.nodes[sweep_.paired[index]];
            if (results[index].told.empty() || !node.check["node"]["counters"].known()) continue;
            node.counters = Document::object();
            for (const auto& [name, rise] :
                 risen_counters(counters_in(node.check), counters_in(results[index].told[0])))
                node.counters.add(name, rise);
        }
    }

    const SweepOptions& options_;
    const std::function<void(const std::string&)>& tell_;
    Allocation allocation_;
    StepCommands commands_;
    Sweep sweep_;
};

}  // namespace

Sweep run_sweep(const NodeChoice& choice, const SweepOptions& options,
                const std::function<void(const std::string&)>& tell) {
    return Sweeper(choice, options, tell).run();
}

std::vector<Words> first_commands(const NodeChoice& choice, const SweepOptions& options) {
    std::vector<Words> commands;
    if (choice.job.empty()) commands.push_back(allocation_command(choice, options.minutes));
    StepCommands steps{options, choice.job.empty() ? "JOB" : choice.job};
    const NodeResult first{choice.nodes.front()};
    commands.push_back(steps.check(first));
    if (choice.nodes.size() < 2) return commands;
    const NodeResult second{choice.nodes[1]};
    commands.push_back(options.gpus_per_node == 0 ? steps.tcp({&first, &second})
                                                  : steps.nccl({&first, &second}, "all-reduce", "PAIR"));
    return commands;
}

}  // namespace nccl_diag::health
