#include <algorithm>
#include <csignal>
#include <set>

#include "diagnose/logged/observations.h"

namespace nccl_diag {
namespace {

/// A watchdog aborts its own process, and a program exits when NCCL fails it. Other signals come unasked.
bool is_outright(const FaultEvent& event) {
    return event.kind == FaultKind::killed && event.code != SIGABRT;
}

bool is_same_process(const RankId& one, const RankId& other) {
    return (one.rank && one.rank == other.rank) || (one.process && one.process == other.process);
}

bool complained_before(const LogIndex& log, const FaultEvent& event) {
    const FaultEvent* complaint = log.events.complaint_of(event.origin);
    return complaint != nullptr && Onset({complaint}).precedes(event) != false;
}

/// A death makes its peers say these at once, often before the launcher reports it.
Events effects_of_death(const LogIndex& log) {
    if (!log.events.has({FaultKind::peer_closed})) return {};
    return log.events.of({FaultKind::peer_closed, FaultKind::nccl_failed});
}

/// The complaints that a death brings about only after a while, or not at all.
Onset other_trouble(const LogIndex& log) {
    const bool effects = log.events.has({FaultKind::peer_closed});
    return Onset(only(log.events.all(), [&](const FaultEvent* event) {
        return is_complaint(event) && event->kind != FaultKind::peer_closed &&
               !(effects && event->kind == FaultKind::nccl_failed);
    }));
}

/// By their stamps if all have one.
const FaultEvent& earliest_of(const Events& events) {
    const bool timed =
        std::ranges::all_of(events, [](const FaultEvent* event) { return event->time.has_value(); });
    return timed ? **std::ranges::min_element(events, {}, &FaultEvent::time) : *events.front();
}

/// PMIx's line says only that a rank has gone, so a launcher's report on the same rank says more.
const FaultEvent* fullest_report(const LogIndex& log, const FaultEvent* end) {
    if (end->reason != Reason::mpi_not_finalized) return end;
    const Events reports =
        only(log.events.of({FaultKind::exited, FaultKind::killed}), [&](const FaultEvent* event) {
            return event->reason != end->reason && is_same_process(event->origin, end->origin);
        });
    return reports.empty() ? end : reports.front();
}

Death death_of(const LogIndex& log, const Events& events, const RankIds& who) {
    const FaultEvent& first = *fullest_report(log, events.front());
    const auto code = static_cast<int>(first.code);
    Death death{.kind = Death::Kind::first_to_end, .who = who, .reason = first.reason};
    if (first.kind == FaultKind::exception) {
        death.exception = first.device;
        death.support.place = first.place;
        // Workers get one command line, though their complaints about it may each name their own rank.
        const bool is_on_every_worker =
            first.reason == Reason::bad_arguments
                ? first.repeats > 0 ||
                      std::ranges::count(log.events.all(), first.reason, &FaultEvent::reason) > 1
                : log.workers > 1 && first.repeats + 1 >= static_cast<std::uint64_t>(log.workers);
        const Events alike =
            only(events, [&](const FaultEvent* event) { return event->quote.text == first.quote.text; });
        death.is_every_worker = !first.origin.rank && (is_on_every_worker || log.is_on_every_host(alike));
    }
    if (first.kind == FaultKind::exited && !first.reason) death.exit = {.status = code};
    if (first.kind == FaultKind::killed) death.exit = {.signal = code};
    if (first.kind == FaultKind::out_of_memory) death.exit = {.out_of_memory = true};
    cite(death.support.details, {&first});
    if (!first.path.empty()) death.support.details.push_back({Detail::raised_at, {.value = first.path}});
    cite(death.support.details, events);
    if (const Events complaints = only(log.events.all(), is_complaint); !complaints.empty()) {
        death.support.details.push_back({Detail::is_an_effect});
        cite(death.support.details, complaints, 1);
    }
    return death;
}

/// Tells whether a death may be that of a process which complained, where lines do not say whose they are.
class ComplainingHosts {
  public:
    explicit ComplainingHosts(const Events& events) {
        for (const FaultEvent* event : events) {
            hosts_.insert(event->origin.host);
            if (!event->origin.rank) hosts_of_unranked_.insert(event->origin.host);
        }
    }
    bool may_include(const RankId& origin) const {
        const auto& hosts = origin.rank ? hosts_of_unranked_ : hosts_;
        return origin.host.empty() ? !hosts.empty() : hosts.contains("") || hosts.contains(origin.host);
    }

  private:
    std::set<std::string> hosts_;
    std::set<std::string> hosts_of_unranked_;
};

/// An exit with an error status, or an abort, of a process that had not complained and before any other
/// trouble.
std::optional<Death> quiet_exit(const LogIndex& log, const Onset& trouble) {
    const Events effects = effects_of_death(log);
    const Onset first_effect(effects);
    const ComplainingHosts complainers(effects);
    std::set<std::optional<int>> warned;
    for (const FaultEvent* event : log.events.of(
             {FaultKind::warning, FaultKind::connect_retried, FaultKind::port_down, FaultKind::port_up})) {
        if (event->origin.process) warned.insert(event->origin.process);
    }
    const Events ends =
        only(log.events.of({FaultKind::exited, FaultKind::killed}), [&](const FaultEvent* event) {
            // A job's script fails for any reason, so its status says something only if nothing else does.
            if (event->inconclusive && std::ranges::any_of(log.events.all(), [](const FaultEvent* other) {
                    return is_complaint(other) || other->reason || other->kind == FaultKind::exception;
                }))
                return false;
            return log.events.complaint_of(event->origin) == nullptr && trouble.precedes(*event) == false &&
                   !warned.contains(event->origin.process);
        });
    const Events raised = only(log.events.of({FaultKind::exception}), [&](const FaultEvent* event) {
        return trouble.precedes(*event) == false && first_effect.precedes(*event) == false;
    });
    const Events sure = only(ends, [&](const FaultEvent* event) {
        return first_effect.precedes(*event) == false || !complainers.may_include(event->origin);
    });
    if (ends.empty() || (sure.empty() && raised.empty())) return std::nullopt;

    const FaultEvent& first = earliest_of(sure.empty() ? ends : sure);
    // Without such an effect between them, ends that are alike came together.
    Events events = only(sure, [&](const FaultEvent* event) {
        const bool together = event->origin.rank && event->code == first.code &&
                              event->reason == first.reason && first_effect.precedes(*event) == false &&
                              event->quote.file == first.quote.file;
        return event->quote == first.quote || together;
    });
    const bool unordered = std::ranges::any_of(
        sure, [&](const FaultEvent* event) { return !Onset({&first}).precedes(*event).has_value(); });
    RankIds origins = unordered ? RankIds() : origins_of(events);
    const auto own = std::ranges::find_if(raised.rbegin(), raised.rend(), [&](const FaultEvent* event) {
        return is_same_process(event->origin, first.origin) ||
               (!event->origin.rank && event->quote.file == first.quote.file &&
                event->quote.line < first.quote.line);
    });
    if (own != raised.rend()) events.insert(events.begin(), *own);
    if (own != raised.rend() && (*own)->origin.rank && origins.empty()) origins = {(*own)->origin};
    if (events.empty()) return std::nullopt;
    return death_of(log, events, origins);
}

/// The launcher's report says whose an exception without a rank is, if that rank then ended.
Death death_by_exception(const LogIndex& log, const Events& events, const Onset& trouble) {
    RankIds who = origins_of(events);
    const bool has_no_rank = std::ranges::none_of(who, [](const RankId& id) { return id.rank.has_value(); });
    if (const std::optional<Death> end = has_no_rank ? quiet_exit(log, trouble) : std::nullopt;
        end && !end->who.empty())
        who = end->who;
    return death_of(log, events, who);
}

/// An uncaught exception, or a lack of memory: no other rank can have caused it.
std::optional<Death> own_failure(const LogIndex& log) {
    const Onset trouble = other_trouble(log);
    const auto unprovoked = [&](const FaultEvent* event) {
        return !complained_before(log, *event) && trouble.precedes(*event) != true;
    };
    // A rank that runs out of GPU memory may hang in its clean-up, and print why only after a peer's timeout.
    const Events raised = only(log.events.of({FaultKind::exception}), [&](const FaultEvent* event) {
        return is_uncaught(event) &&
               (unprovoked(event) || (is_out_of_gpu_memory(event) && !complained_before(log, *event)));
    });
    const Events kills = only(log.events.of({FaultKind::killed}), [&](const FaultEvent* event) {
        return is_outright(*event) && unprovoked(event);
    });

    if (Events events = log.events.of({FaultKind::out_of_memory}); !events.empty()) {
        // Slurm marks every task of the node, so a launcher's own report says better who was killed.
        const Events victims = only(kills, [](const FaultEvent* event) { return event->code == SIGKILL; });
        events.insert(events.end(), victims.begin(), victims.end());
        const Events placed = preferring(events, [&](const FaultEvent* event) {
            return !event->origin.host.empty() || event->origin.rank;
        });
        return death_of(log, events, origins_of(preferring(placed, [&](const FaultEvent* event) {
                            return log.events.complaint_of(event->origin) == nullptr;
                        })));
    }
    if (raised.empty()) return std::nullopt;
    const FaultEvent& first = earliest_of(preferring(raised, is_out_of_gpu_memory));
    if (Onset(kills).precedes(first) == true && !std::ranges::any_of(kills, [&](const FaultEvent* event) {
            return is_same_process(event->origin, first.origin);
        }))
        return std::nullopt;
    const Onset first_effect(effects_of_death(log));
    const Events events = only(raised, [&](const FaultEvent* event) {
        return event == &first || (event->device == first.device && first_effect.precedes(*event) != true);
    });
    return death_by_exception(log, events, trouble);
}

/// Any other end that no complaint explains.
std::optional<Death> first_death(const LogIndex& log) {
    const Onset trouble = other_trouble(log);
    const Events kills = only(log.events.of({FaultKind::killed}), [&](const FaultEvent* event) {
        return is_outright(*event) && !complained_before(log, *event) && trouble.precedes(*event) != true;
    });
    if (kills.empty()) return quiet_exit(log, trouble);
    const FaultEvent& first = earliest_of(kills);
    const Onset exits = log.events.onset({FaultKind::exited});
    if (exits.precedes(first) == true) {
        if (std::optional<Death> earlier = quiet_exit(log, trouble)) return earlier;
    }
    const Onset first_effect(effects_of_death(log));
    const Events events = only(kills, [&](const FaultEvent* event) {
        return event->quote == first.quote || is_same_process(event->origin, first.origin) ||
               (event->code == first.code && first_effect.precedes(*event) == false);
    });
    return death_of(log, events, origins_of(events));
}

/// The last error of a job that shows no other trouble, and did no work after it.
std::optional<Death> last_error(const LogIndex& log) {
    using enum FaultKind;
    const auto is_surely_outside = [](const FaultEvent* event) {
        return event->code == cancelled_from_outside && event->reason && event->reason != Reason::terminated;
    };
    const Events raised = only(log.events.of({exception}), [&](const FaultEvent* event) {
        return !event->inconclusive || !log.events.has({finished, cancelled});
    });
    if (raised.empty() || log.events.has({timed_out, watchdog_stuck}) ||
        std::ranges::any_of(log.events.of({cancelled}), is_surely_outside))
        return std::nullopt;
    const auto has_traceback = [](const FaultEvent* event) { return !event->inconclusive; };
    const FaultEvent* last = preferring(preferring(raised, is_out_of_gpu_memory), has_traceback).back();
    Death death = death_of(log, {last}, {last->origin});
    death.kind = Death::Kind::last_error;
    death.support.certainty = Certainty::possible;
    return death;
}

std::optional<Death> left_communicator(const LogIndex& log) {
    const Events gone = only(log.events.of({FaultKind::ras_gone}), [&](const FaultEvent* event) {
        return log.events.complaint_of(event->origin) == nullptr;
    });
    if (gone.empty()) return std::nullopt;
    Death death{.kind = Death::Kind::left_comm,
                .who = origins_of(preferring(
                    gone, [](const FaultEvent* event) { return event->origin.rank.has_value(); }))};
    cite(death.support.details, gone);
    cite(death.support.details, log.events.of({FaultKind::timed_out, FaultKind::peer_closed}), 2);
    return death;
}

/// A minority that closed its communicators without a complaint, while others timed out or lost a peer.
std::optional<Death> finished_early(const LogIndex& log) {
    const JobView& job = log.job;
    const Events complaints = log.events.of({FaultKind::timed_out, FaultKind::peer_closed});
    ProcRefs done;
    for (const ProcRef id : log.procs) {
        if (!is_done_with_nccl(job.process(id))) continue;
        const FaultEvent* complaint = log.events.complaint_of(job.id_of(id));
        const Quote& end = job.key_lines(id).progress;
        if (complaint == nullptr) {
            done.push_back(id);
        } else if (complaint->kind == FaultKind::timed_out && complaint->quote.file == end.file &&
                   complaint->quote.line > end.line) {
            // A rank that times out after it has finished shows that the ends are those of an earlier
            // program.
            return std::nullopt;
        }
    }
    if (done.empty() || complaints.empty() || 2 * done.size() > log.procs.size()) return std::nullopt;
    Death death{.kind = Death::Kind::finished, .who = job.ids_of(done)};
    cite(death.support.details, job.key_lines(done.front()).progress, death.who.front());
    cite(death.support.details, complaints, 2);
    return death;
}

}  // namespace

std::vector<Death> deaths_in(const LogIndex& log) {
    if (std::optional<Death> death = own_failure(log)) {
        death->kind = Death::Kind::own_failure;
        return {std::move(*death)};
    }
    for (const auto find : {first_death, left_communicator, finished_early, last_error}) {
        if (std::optional<Death> death = find(log)) return {std::move(*death)};
    }
    return {};
}

}  // namespace nccl_diag
