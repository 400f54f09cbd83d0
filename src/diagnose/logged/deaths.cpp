#include <fmt/core.h>

#include <algorithm>
#include <csignal>

#include "diagnose/logged/rules.h"
#include "evidence/wording.h"

namespace nccl_diag::logged {
namespace {

bool is_uncaught(const Clue& clue) {
    return clue.sign == Sign::exception && clue.code == 1;
}

/// A watchdog aborts its own process, and a program exits when NCCL fails it. Other signals come unasked.
bool is_outright(const Clue& clue) {
    return clue.sign == Sign::killed && clue.code != SIGABRT;
}

bool is_same_process(const LineOrigin& one, const LineOrigin& other) {
    return (one.rank && one.rank == other.rank) || (one.task && one.task == other.task);
}

bool complained_before(const LogIndex& hearing, const Clue& clue) {
    const Clue* complaint = hearing.complaint_of(clue.origin);
    return complaint != nullptr && Onset({complaint}).precedes(clue) != false;
}

/// A death makes its peers say these at once, often before the launcher reports it.
Clues echoes_of_death(const LogIndex& hearing) {
    if (!hearing.has({Sign::peer_lost})) return {};
    return hearing.clues({Sign::peer_lost, Sign::nccl_failed});
}

/// The complaints that a death brings about only after a while, or not at all.
Onset other_trouble(const LogIndex& hearing) {
    const bool echoes = hearing.has({Sign::peer_lost});
    return Onset(only(hearing.clues(), [&](const Clue* clue) {
        return is_complaint(*clue) && clue->sign != Sign::peer_lost &&
               !(echoes && clue->sign == Sign::nccl_failed);
    }));
}

/// By their stamps if all have one.
const Clue& earliest_of(const Clues& clues) {
    const bool timed = std::ranges::all_of(clues, [](const Clue* clue) { return clue->time.has_value(); });
    return timed ? **std::ranges::min_element(clues, {}, &Clue::time) : *clues.front();
}

std::string end_text(const Clue& clue) {
    if (clue.sign == Sign::exception)
        return clue.device.empty() ? "met an error in CUDA" : "raised " + clue.device;
    if (clue.sign == Sign::out_of_memory) return "ran out of the node's memory";
    const auto code = static_cast<int>(clue.code);
    return clue.sign == Sign::exited ? exit_text({.status = code}) : exit_text({.signal = code});
}

std::string death_advice(const Clue& clue) {
    if (clue.sign == Sign::out_of_memory) return "Ask for more memory with --mem, or use less.";
    if (clue.sign == Sign::killed && clue.code == SIGKILL)
        return "Find who killed it: `dmesg` on its node shows whether it was for memory.";
    if (clue.sign == Sign::killed && clue.code == SIGBUS)
        return "Check whether /dev/shm was full, or a mapped file was cut short.";
    return "Read its last output. What the other ranks report after it is an effect.";
}

Verdict death_of(const LogIndex& hearing, const Clues& clues, const LineOrigins& origins) {
    const Clue& first = *clues.front();
    Verdict verdict{.cause = Cause::rank_died,
                    .certainty = Certainty::likely,
                    .culprits = culprits_of(origins),
                    .next = {death_advice(first)}};
    // If all fail alike, no rank has brought the others down.
    const auto ranks = std::ranges::count_if(verdict.culprits,
                                             [](const Culprit& culprit) { return culprit.rank.has_value(); });
    const bool all = hearing.world_size() > 1 && ranks >= hearing.world_size();
    if (all) verdict.culprits.clear();
    std::string end = end_text(first);
    if (ranks > 1 && !all && end.starts_with("was ")) end.replace(0, 3, "were");
    verdict.summary = fmt::format("{} {}", all ? "every rank" : name_of(origins), end);
    cite(verdict, clues);
    if (const Clues effects = only(hearing.clues(), [](const Clue* clue) { return is_complaint(*clue); });
        !effects.empty()) {
        verdict.details.emplace_back("this is an effect:");
        cite(verdict, effects, 1);
    }
    return verdict;
}

/// Tells whether a death may be that of a process which complained, where lines do not say whose they are.
class Complainers {
  public:
    explicit Complainers(const Clues& clues) {
        for (const Clue* clue : clues) {
            hosts_.insert(clue->origin.host);
            if (!clue->origin.rank) hosts_of_unranked_.insert(clue->origin.host);
        }
    }
    bool may_include(const LineOrigin& origin) const {
        const auto& hosts = origin.rank ? hosts_of_unranked_ : hosts_;
        return origin.host.empty() ? !hosts.empty() : hosts.contains("") || hosts.contains(origin.host);
    }

  private:
    std::set<std::string> hosts_;
    std::set<std::string> hosts_of_unranked_;
};

Ruling quiet_exit(const LogIndex& hearing, const Onset& trouble) {
    const Clues echoes = echoes_of_death(hearing);
    const Onset echo(echoes);
    const Complainers complainers(echoes);
    std::set<std::optional<int>> warned;
    for (const Clue* clue : hearing.clues({Sign::warning, Sign::connect_retried})) {
        if (clue->origin.task) warned.insert(clue->origin.task);
    }
    const Clues ends = only(hearing.clues({Sign::exited, Sign::killed}), [&](const Clue* clue) {
        return hearing.complaint_of(clue->origin) == nullptr && trouble.precedes(*clue) == false &&
               !warned.contains(clue->origin.task);
    });
    const Clues raised = only(hearing.clues({Sign::exception}), [&](const Clue* clue) {
        return trouble.precedes(*clue) == false && echo.precedes(*clue) == false;
    });
    const Clues sure = only(ends, [&](const Clue* clue) {
        return echo.precedes(*clue) == false || !complainers.may_include(clue->origin);
    });
    if (ends.empty() || (sure.empty() && raised.empty())) return std::nullopt;

    const Clue& first = earliest_of(sure.empty() ? ends : sure);
    // Without an echo between them, ends that are alike came together.
    Clues clues = only(sure, [&](const Clue* clue) {
        const bool together = clue->origin.rank && clue->code == first.code &&
                              echo.precedes(*clue) == false && clue->quote.file == first.quote.file;
        return clue->quote == first.quote || together;
    });
    const bool unordered = std::ranges::any_of(
        sure, [&](const Clue* clue) { return !Onset({&first}).precedes(*clue).has_value(); });
    LineOrigins origins = unordered ? LineOrigins() : origins_of(clues);
    const auto own = std::ranges::find_if(raised.rbegin(), raised.rend(), [&](const Clue* clue) {
        return is_same_process(clue->origin, first.origin) ||
               (!clue->origin.rank && clue->quote.file == first.quote.file &&
                clue->quote.line < first.quote.line);
    });
    if (own != raised.rend()) clues.insert(clues.begin(), *own);
    if (own != raised.rend() && (*own)->origin.rank && origins.empty()) origins = {(*own)->origin};
    if (clues.empty()) return std::nullopt;
    return death_of(hearing, clues, origins);
}

}  // namespace

Ruling own_failure(const LogIndex& hearing) {
    const Onset trouble = other_trouble(hearing);
    const auto unprovoked = [&](const Clue* clue) {
        return !complained_before(hearing, *clue) && trouble.precedes(*clue) != true;
    };
    const Clues raised = only(hearing.clues({Sign::exception}),
                              [&](const Clue* clue) { return is_uncaught(*clue) && unprovoked(clue); });
    const Clues kills = only(hearing.clues({Sign::killed}),
                             [&](const Clue* clue) { return is_outright(*clue) && unprovoked(clue); });

    if (Clues clues = hearing.clues({Sign::out_of_memory}); !clues.empty()) {
        // Slurm marks every task of the node, so a launcher's own report says better who was killed.
        const Clues victims = only(kills, [](const Clue* clue) { return clue->code == SIGKILL; });
        clues = preferring(clues,
                           [&](const Clue* clue) { return !clue->origin.host.empty() || clue->origin.rank; });
        clues.insert(clues.end(), victims.begin(), victims.end());
        return death_of(hearing, clues, origins_of(preferring(clues, [&](const Clue* clue) {
                            return hearing.complaint_of(clue->origin) == nullptr;
                        })));
    }
    if (raised.empty()) return std::nullopt;
    const Clue& first = earliest_of(raised);
    if (Onset(kills).precedes(first) == true && !std::ranges::any_of(kills, [&](const Clue* clue) {
            return is_same_process(clue->origin, first.origin);
        }))
        return std::nullopt;
    const Onset echo(echoes_of_death(hearing));
    const Clues clues = only(raised, [&](const Clue* clue) {
        return clue == &first || (clue->device == first.device && echo.precedes(*clue) != true);
    });
    return death_of(hearing, clues, origins_of(clues));
}

Ruling first_death(const LogIndex& hearing) {
    const Onset trouble = other_trouble(hearing);
    const Clues kills = only(hearing.clues({Sign::killed}), [&](const Clue* clue) {
        return is_outright(*clue) && !complained_before(hearing, *clue) && trouble.precedes(*clue) != true;
    });
    if (kills.empty()) return quiet_exit(hearing, trouble);
    const Clue& first = earliest_of(kills);
    const Onset exits(hearing.clues({Sign::exited}));
    if (exits.precedes(first) == true) {
        if (Ruling earlier = quiet_exit(hearing, trouble)) return earlier;
    }
    const Onset echo(echoes_of_death(hearing));
    const Clues clues = only(kills, [&](const Clue* clue) {
        return clue->quote == first.quote || is_same_process(clue->origin, first.origin) ||
               (clue->code == first.code && echo.precedes(*clue) == false);
    });
    Verdict verdict = death_of(hearing, clues, origins_of(clues));
    // The pages of a segment for which there is no room fail only when they are first touched.
    const bool connecting = std::ranges::any_of(hearing.parties(), [](const Party* party) {
        const LogFacts& log = party->process->log;
        return log.stage == InitStage::channels || log.stage == InitStage::connecting;
    });
    if (first.code == SIGBUS && connecting) {
        verdict.cause = Cause::shm_exhausted;
        verdict.certainty = Certainty::possible;
        verdict.summary += " as NCCL connected ranks, which is what a full /dev/shm does";
        verdict.culprits = culprits_of(hosts_of(origins_of(clues)));
    }
    return verdict;
}

Ruling departed_ranks(const LogIndex& hearing) {
    const Clues gone = only(hearing.clues({Sign::ras_gone}),
                            [&](const Clue* clue) { return hearing.complaint_of(clue->origin) == nullptr; });
    const Clues complaints = hearing.clues({Sign::timed_out, Sign::peer_lost});
    Verdict verdict{.cause = Cause::rank_died, .certainty = Certainty::likely};
    LineOrigins origins;
    if (!gone.empty()) {
        origins =
            origins_of(preferring(gone, [](const Clue* clue) { return clue->origin.rank.has_value(); }));
        verdict.summary = name_of(origins) + " left a communicator that the others still use";
        verdict.next = {"Read its last output: it has died, or finished before the others."};
        cite(verdict, gone);
    } else {
        const Parties done = only(hearing.parties(), [&](const Party* party) {
            return has_finished(*party) && hearing.complaint_of(party->origin) == nullptr;
        });
        // A rank that times out after it has finished shows that the ends are those of an earlier program.
        const bool of_another = std::ranges::any_of(hearing.parties(), [&](const Party* party) {
            const Clue* complaint = hearing.complaint_of(party->origin);
            return has_finished(*party) && complaint != nullptr && complaint->sign == Sign::timed_out &&
                   complaint->quote.file == party->key_lines->progress.file &&
                   complaint->quote.line > party->key_lines->progress.line;
        });
        if (done.empty() || complaints.empty() || of_another || 2 * done.size() > hearing.parties().size())
            return std::nullopt;
        origins = origins_of(done);
        verdict.summary = name_of(origins) + " finished while the others still waited in a collective";
        verdict.next = {
            "It issued fewer or other collectives than they did. Look for an early return, a shorter "
            "share of the data, or a branch that depends on the rank."};
        cite(verdict, done.front()->key_lines->progress, done.front()->origin);
    }
    verdict.culprits = culprits_of(origins);
    cite(verdict, complaints, 2);
    return verdict;
}

Ruling unseen_death(const LogIndex& hearing) {
    const Clues closed = only(hearing.clues({Sign::peer_lost}), [&](const Clue* clue) {
        return !says(*clue, {"network error"}) && !hearing.may_follow_the_end(*clue);
    });
    if (closed.empty() || Onset(hearing.clues({Sign::timed_out})).precedes(*closed.front()) == true)
        return std::nullopt;
    const std::string& peer = closed.front()->peer;
    Verdict verdict{.cause = Cause::rank_died,
                    .certainty = Certainty::possible,
                    .summary = "a rank went away, and these files do not show which or why",
                    .next = {fmt::format("Those who report a closed connection are not at fault. Read the "
                                         "other nodes' output{}, and name it too.",
                                         peer.empty() ? "" : ", first that of " + peer)}};
    cite(verdict, closed);
    return verdict;
}

}  // namespace nccl_diag::logged
