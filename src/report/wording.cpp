#include "report/wording.h"

#include <fmt/core.h>
#include <algorithm>
#include <array>
#include <climits>
#include <map>
#include <set>
#include <stdexcept>

#include "evidence/names.h"
#include "util/format.h"
#include "util/strings.h"

namespace nccl_diag {
namespace {

struct ReasonTexts {
    std::string_view summary;
    std::string_view advice;
};

const ReasonTexts& texts_of(Reason reason) {
    static constexpr std::array texts{
#define REASON(name, cause, beside_others, summary, advice) ReasonTexts{summary, advice},
#include "evidence/causes.def"
    };
    return texts.at(static_cast<std::size_t>(reason));
}

constexpr std::array detail_texts{
#define DETAIL(name, text) std::string_view(text),
#include "evidence/details.def"
};

/// sigabbrev_np() gives the same, but needs glibc 2.32.
std::string_view signal_name(int signal) {
    constexpr std::array names{"",     "HUP",  "INT",    "QUIT", "ILL",   "TRAP", "ABRT", "BUS",
                               "FPE",  "KILL", "USR1",   "SEGV", "USR2",  "PIPE", "ALRM", "TERM",
                               "",     "CHLD", "CONT",   "STOP", "TSTP",  "TTIN", "TTOU", "URG",
                               "XCPU", "XFSZ", "VTALRM", "PROF", "WINCH", "IO",   "PWR",  "SYS"};
    return signal >= 0 && signal < std::ssize(names) ? names.at(signal) : "";
}

std::string hosts_text(const RankIds& ids) {
    std::vector<std::pair<int, std::string_view>> by_rank;
    for (const RankId& id : ids) {
        if (!id.host.empty()) by_rank.emplace_back(id.rank.value_or(INT_MAX), id.host);
    }
    std::ranges::sort(by_rank);
    Strings hosts;
    for (const auto& [rank, host] : by_rank) {
        if (hosts.empty() || hosts.back() != host) hosts.emplace_back(host);
    }
    return list_text(hosts);
}

/// Whether the verb that follows them is in the plural. A log names one rank once for each of its lines.
bool are_several(const RankIds& ids) {
    return std::ranges::any_of(ids, [&](const RankId& id) {
        return id.task ? id != ids.front() : id.rank && ids.front().rank && id.rank != ids.front().rank;
    });
}

/// "rank 2 on n3". `nobody` stands in for ranks that are not known.
std::string name_text(const RankIds& ids, const char* nobody) {
    const std::string known = ranks_text(ids);
    std::set<std::string_view> hosts_of_known;
    for (const RankId& id : ids) {
        if (id.rank || id.task) hosts_of_known.insert(id.host);
    }
    const auto is_only_host = [&](const RankId& id) {
        return !id.host.empty() && !hosts_of_known.contains(id.host);
    };
    // A list that mixes known ranks with other hosts would put those ranks on the wrong hosts.
    if (!known.empty() && std::ranges::any_of(ids, is_only_host))
        return (*nobody != '\0' ? "ranks on " : "") + hosts_text(ids);
    const std::string ranks = known.empty() ? nobody : known;
    // So would the hosts of only some of the ranks.
    const auto lacks_host = [](const RankId& id) { return id.rank && id.host.empty(); };
    const std::string hosts = are_several(ids) && std::ranges::any_of(ids, lacks_host) ? "" : hosts_text(ids);
    return ranks + (ranks.empty() || hosts.empty() ? "" : " on ") + hosts;
}

/// "rank 93 (gpu12, task 93, pid 51822)".
std::string identity_text(const RankId& id) {
    return fmt::format("{} ({}{}task {}{})", ranks_text({id}), id.host, id.host.empty() ? "" : ", ",
                       id.task.value_or(0), id.pid != 0 ? fmt::format(", pid {}", id.pid) : "");
}

std::string site_text(const WaitSite& site) {
    const auto with_peer = [&](const char* what, const char* preposition) {
        return site.peers.empty() ? what : fmt::format("{} {} {}", what, preposition, ranks_text(site.peers));
    };
    switch (site.kind) {
        case SiteKind::none:
            return "";
        case SiteKind::own_code:
            return "their own code, before NCCL init";
        case SiteKind::store_connect:
            return "connecting to PyTorch's store";
        case SiteKind::store_join:
            return "PyTorch's store, for every rank to join";
        case SiteKind::store_id:
            return "PyTorch's store, for NCCL's id";
        case SiteKind::store_key:
            return "PyTorch's store, before NCCL init";
        case SiteKind::mpi:
            return "MPI, before NCCL init";
        case SiteKind::pmix:
            return "PMIx, before NCCL init";
        case SiteKind::rendezvous:
            return "NCCL's rendezvous";
        case SiteKind::init:
            return site.call.empty() ? "NCCL init" : site.call;
        case SiteKind::graph:
            return "a CUDA graph";
        case SiteKind::send:
            return with_peer("a send", "to");
        case SiteKind::receive:
            return with_peer("a receive", "from");
        case SiteKind::signal:
            return with_peer("ncclWaitSignal", "for");
        case SiteKind::p2p:
            return "a send or receive";
        case SiteKind::host_call:
            return site.call;
        case SiteKind::barrier:
            return "a collective or a barrier";
        case SiteKind::same_call:
            return "the call in which the others wait";
        case SiteKind::gloo_call:
            return "Gloo";
        case SiteKind::mpi_call:
            return site.call;
        case SiteKind::store_call:
            return "PyTorch's store";
        case SiteKind::collective:
            break;
    }
    if (site.first != 0 && site.first != site.number)
        return fmt::format("one of collectives {} to {}", site.first, site.number);
    return site.number == 0 ? "a collective"
                            : fmt::format("{} {}", site.call.empty() ? "collective" : site.call, site.number);
}

/// The site as a summary names it. A process group's name helps there, and a communicator's hash does not.
std::string brief_site_text(const WaitSite& site) {
    if (site.before_operations() && site.kind != SiteKind::own_code) return "NCCL init";
    if (site.is_p2p() && !site.peers.empty()) return "a send or receive";
    return site_text(site) + (site.in_process_group ? " of " + site.comm : "");
}

/// " between n1 and n2", " at n1", " to 10.0.0.2". `value` is the far end's address, if no host is known to
/// have it.
std::string link_text(const Subject& subject) {
    const std::string hosts = hosts_text(subject.who);
    if (hosts.empty()) return subject.value.empty() ? "" : " to " + subject.value;
    if (!subject.value.empty()) return fmt::format(" between {} and {}", hosts, subject.value);
    return (subject.who.size() == 1 ? " at " : " between ") + hosts;
}

/// To a program in Python, an operation has the name that it has there: "all_reduce of 1 float32".
std::string operation_text(const WaitSite& site) {
    if (!site.operation) return "";
    if (!site.called.python) return name_of(*site.operation);
    static const std::map<std::string, std::string> names{{"AllReduce", "all_reduce"},
                                                          {"ReduceScatter", "reduce_scatter"},
                                                          {"AllGather", "all_gather"},
                                                          {"AlltoAll", "all_to_all"}};
    Operation operation = *site.operation;
    operation.function =
        names.contains(operation.function) ? names.at(operation.function) : lower(operation.function);
    if (operation.reduction == "sum") operation.reduction.clear();
    return name_of(operation);
}

std::string call_text(const WaitSite& site) {
    const char* by = is_ddp_reduction(site)               ? " (DDP's gradients)"
                     : site.called.code == CodeKind::fsdp ? " (FSDP)"
                                                          : "";
    return site.called.path.empty() ? "" : site.called.path + by;
}

/// Turns the tabs in lines that have them into columns.
void align_columns(Strings& lines) {
    for (std::size_t width = 1; width != 0;) {
        width = 0;
        for (const std::string& line : lines) {
            if (has(line, "\t")) width = std::max(width, line.find('\t') + 2);
        }
        for (std::string& line : lines) {
            if (const std::size_t tab = line.find('\t'); tab != std::string::npos)
                line.replace(tab, 1, tab + 1 == line.size() ? 0 : width - tab, ' ');
        }
    }
}

std::string end_text(const Subject& subject) {
    if (subject.exit) return exit_text(*subject.exit, are_several(subject.who) && !subject.is_every_rank);
    return subject.name.empty() ? "met an error in CUDA" : "raised " + subject.name;
}

/// Who has failed. `count` says that the job's size is not known, so that these files may lack some ranks.
std::string failed_text(const Subject& subject) {
    if (subject.is_every_rank) return subject.count == 0 ? "every rank" : "every rank in these files";
    return name_text(subject.who, subject.exit ? "a process" : "the program");
}

/// A time, a share or a rate in bytes, as `unit` says. Empty for a rate that is not known.
std::string quantity_text(double value, std::string_view unit) {
    if (unit == "time") return precise_duration_text(value);
    if (unit == "share") return fmt::format("{:.0f}%", 100 * value);
    if (value <= 0) return "";
    return value >= 1e9 ? fmt::format("{:.1f} GB/s", value / 1e9)
                        : fmt::format("{:.3g} MB/s", std::min(value / 1e6, 999.0));
}

std::string cost_text(const Cost& cost) {
    const std::string hours = cost.gpu_hours >= 10     ? fmt::format("{:.0f}", cost.gpu_hours)
                              : cost.gpu_hours >= 1e-3 ? fmt::format("{:.2g}", cost.gpu_hours)
                                                       : "under 0.001";
    return fmt::format("which {} steps {:.0f}% slower and has cost {} GPU hours",
                       cost.ended ? "for a time made" : "makes", 100 * cost.share(), hours);
}

std::string fill(std::string_view text, const Subject& subject, const Verdict& verdict);

/// What `{key}` stands for. `{count:rank}` gives "1 rank" or "3 ranks".
std::string value_of(std::string_view key, const Subject& s, const Verdict& verdict) {
    const std::string_view noun = after(key, ":");
    const auto counted = [&](std::int64_t number) {
        return noun.empty() ? std::to_string(number) : count_text(number, noun);
    };
    const RankId first = s.who.empty() ? RankId() : s.who.front();
    key = until(key, ":");
    if (key == "who") return s.is_every_rank ? "every rank" : name_text(s.who, "a rank");
    if (key == "failed") return failed_text(s);
    if (key == "named") return name_text(s.who, "");
    if (key == "where") return where_text(s.who);
    if (key == "known_ranks") return ranks_text(s.who);
    if (key == "ranks") return fill("<{known_ranks}|{who}>", s, verdict);
    if (key == "others") return ranks_text(s.others);
    if (key == "hosts") return hosts_text(s.who);
    if (key == "other_hosts") return hosts_text(s.others);
    if (key == "host") return first.host;
    if (key == "identity") return identity_text(first);
    if (key == "task") return std::to_string(first.task.value_or(0));
    if (key == "pid") return std::to_string(first.pid);
    if (key == "is") return are_several(s.who) ? "are" : "is";
    if (key == "has") return are_several(s.who) ? "have" : "has";
    if (key == "waits") return are_several(s.who) ? "wait" : "waits";
    if (key == "others_have") return are_several(s.others) ? "have" : "has";
    if (key == "count_has") return s.count == 1 ? "has" : "have";
    if (key == "doing") return doing_text(s.doing, s.exit);
    if (key == "ended") return end_text(s);
    if (key == "stage") return brief_site_text(s.site);
    if (key == "wait") return wait_text(s.site);
    if (key == "collective") return site_text(s.site);
    if (key == "collectives")
        return s.site.first != 0 && s.site.first != s.site.number ? site_text(s.site) : "";
    if (key == "operation") return operation_text(s.site);
    if (key == "called") return call_text(s.site);
    if (key == "made_at") return s.site.made_at;
    if (key == "comm") return s.site.comm;
    if (key == "init_stage") return std::string(stage_text(s.init_stage));
    if (key == "link") return link_text(s);
    if (key == "name") return s.name;
    if (key == "value") return s.value;
    if (key == "place") return s.place;
    if (key == "all_count") return counted(s.count);
    if (key == "count") return s.count == 0 ? "" : counted(s.count);
    if (key == "total") return s.total == 0 ? "" : counted(s.total);
    if (key == "numbers") return ranges_text(s.numbers);
    if (key == "duration")
        return noun.empty() ? duration_text(s.duration) : precise_duration_text(s.duration);
    if (key == "before") return quantity_text(s.before, noun);
    if (key == "after") return quantity_text(s.after, noun);
    const Cost cost = verdict.cost.value_or(Cost{});
    if (key == "cost") return cost_text(cost);
    if (key == "first_step") return std::to_string(cost.first_step);
    if (key == "is_or_was") return cost.ended ? "was" : "is";
    if (key == "are_or_were") return cost.ended ? "were" : "are";
    if (key == "who_is_or_was")
        return fill(are_several(s.who) ? "{who} {are_or_were}" : "{who} {is_or_was}", s, verdict);
    if (key == "takes") return cost.ended ? "took" : "takes";
    if (key == "step_time") return precise_duration_text(cost.after);
    if (key == "earlier_step_time") return precise_duration_text(cost.before);
    if (key == "period") return s.period == 0 ? "" : duration_text(s.period);
    if (key == "quote") return s.quote.text;
    if (key == "source")
        return s.quote.file +
               (s.quote.line == 0 || s.quote.file.empty() ? "" : fmt::format(":{}", s.quote.line));
    if (key == "summary") return s.summary ? fill(texts_of(*s.summary).summary, s, verdict) : "";
    if (key == "advice") {
        const std::string_view own = texts_of(verdict.reason).advice;
        const std::optional<Reason> inner = verdict.subject.summary;
        return fill(own.empty() && inner ? texts_of(*inner).advice : own, verdict.subject, verdict);
    }
    throw std::logic_error("a verdict's text names the unknown part " + std::string(key));
}

/// Takes one alternative off the front of `text`, and sets `whole` to false if a part of it is empty.
std::string fill_alternative(std::string_view& text, const Subject& subject, const Verdict& verdict,
                             bool& whole) {
    std::string filled;
    while (!text.empty() && text.front() != '|' && text.front() != '>') {
        if (text.front() == '{') {
            const std::string_view key = until(text.substr(1), "}");
            const std::string value = value_of(key, subject, verdict);
            whole = whole && !value.empty();
            filled += value;
            text.remove_prefix(key.size() + 1);
        } else if (text.front() == '<') {
            bool chosen = false;
            do {
                bool fits = true;
                text.remove_prefix(1);
                const std::string alternative = fill_alternative(text, subject, verdict, fits);
                if (fits && !std::exchange(chosen, true)) filled += alternative;
            } while (text.starts_with('|'));
        } else {
            filled += text.front();
        }
        text.remove_prefix(1);
    }
    return filled;
}

std::string fill(std::string_view text, const Subject& subject, const Verdict& verdict) {
    bool whole = true;
    return fill_alternative(text, subject, verdict, whole);
}

}  // namespace

std::string exit_text(const Exit& exit, bool several) {
    const char* was = several ? "were" : "was";
    // A log may say that a node ran out of memory without saying how the process ended.
    if (exit.out_of_memory && !exit.signal) return "ran out of the node's memory";
    if (exit.out_of_memory)
        return fmt::format("{} killed by the out-of-memory (OOM) killer with signal 9 (SIGKILL)", was);
    if (exit.status) return fmt::format("exited with status {}", *exit.status);
    if (!exit.signal) return "ended without calling exit";
    const std::string_view name = signal_name(*exit.signal);
    return fmt::format("{} killed by signal {}{}", was, *exit.signal,
                       name.empty() ? "" : fmt::format(" (SIG{})", name));
}

std::string doing_text(Doing doing, const std::optional<Exit>& exit) {
    static const std::map<Doing, const char*> texts{{Doing::never_reported, "has never reported"},
                                                    {Doing::unwatched, "is no longer watched"},
                                                    {Doing::unreachable, "does not answer"},
                                                    {Doing::stopped, "is stopped by a signal"},
                                                    {Doing::in_d_state, "is held in the kernel (state D)"},
                                                    {Doing::running, "is running"},
                                                    {Doing::in_debugger, "is in a debugger"},
                                                    {Doing::uses_files, "is reading or writing files"},
                                                    {Doing::children_work, "has child processes at work"},
                                                    {Doing::uses_network, "is using the network"},
                                                    {Doing::uses_gpu, "is using its GPU"},
                                                    {Doing::computes, "is computing"},
                                                    {Doing::waits_for_gpu, "is waiting for its GPU"},
                                                    {Doing::polls_gpu, "is polling its GPU"},
                                                    {Doing::waits_in_nccl, "is held in an NCCL call"},
                                                    {Doing::waits_in_mpi, "is waiting in MPI"},
                                                    {Doing::waits_in_gloo, "is waiting in Gloo"},
                                                    {Doing::waits_in_pmix, "is waiting in PMIx"},
                                                    {Doing::waits_in_store, "is waiting in PyTorch's store"},
                                                    {Doing::idle, "is idle"}};
    if (doing == Doing::ended && exit) return exit_text(*exit);
    return texts.contains(doing) ? texts.at(doing) : "";
}

std::string ranks_text(const RankIds& ids) {
    std::vector<int> ranks;
    Strings parts;
    for (const RankId& id : ids) {
        if (id.rank) {
            ranks.push_back(*id.rank);
        } else if (id.task) {
            parts.push_back(id.is_launcher ? fmt::format("task {}", *id.task)
                                           : fmt::format("process {}", id.pid));
        }
    }
    if (!ranks.empty()) {
        const auto [lowest, highest] = std::ranges::minmax(ranks);
        parts.insert(parts.begin(), (lowest == highest ? "rank " : "ranks ") + ranges_text(ranks));
    }
    return list_text(parts);
}

std::string where_text(const RankIds& ids) {
    return ids.empty() ? "" : (ranks_text(ids).empty() ? "on " : "") + name_text(ids, "");
}

std::string wait_text(const WaitSite& site) {
    return site_text(site) + (site.operation ? ", " + name_of(*site.operation) : "") +
           (site.comm.empty() ? "" : " (" + site.comm + ")") +
           (site.called.path.empty() ? "" : ", called at " + call_text(site));
}

VerdictText text_of(const Verdict& verdict) {
    constexpr std::array when{"", "earlier, ", "in an earlier run, "};
    VerdictText text{.cause = verdict.cause,
                     .certainty = verdict.certainty,
                     .summary = when.at(static_cast<std::size_t>(verdict.when)) +
                                fill(texts_of(verdict.reason).summary, verdict.subject, verdict),
                     .culprits = verdict.culprits,
                     .stall_class = verdict.stall_class,
                     .stalled_for = verdict.stalled_for,
                     .place = verdict.place,
                     .cost = verdict.cost};
    Strings rows;
    for (const Detail& detail : verdict.details) {
        if (detail.kind == Detail::called)
            rows.push_back(fill(detail_texts.at(detail.kind), detail.subject, verdict));
    }
    align_columns(rows);
    auto row = rows.begin();
    for (const Detail& detail : verdict.details) {
        std::string line = detail.kind == Detail::called
                               ? *row++
                               : fill(detail_texts.at(detail.kind), detail.subject, verdict);
        if (std::ranges::count(text.details, line) == 0) text.details.push_back(std::move(line));
    }
    for (const Detail& advice : verdict.next.empty() ? Details{{Detail::usual_advice}} : verdict.next) {
        for (std::string& paragraph :
             split(fill(detail_texts.at(advice.kind), advice.subject, verdict), "\n")) {
            text.next.push_back(std::move(paragraph));
        }
    }
    return text;
}

}  // namespace nccl_diag
