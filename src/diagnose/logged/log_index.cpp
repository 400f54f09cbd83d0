#include "diagnose/logged/log_index.h"

#include <algorithm>
#include <cmath>

namespace nccl_diag::logged {
namespace {

/// Nodes' clocks differ by this much, and some stamps have whole seconds.
constexpr Seconds clock_spread = 2;
/// Programs stamp in different zones, which are at least half an hour apart.
constexpr Seconds nearest_zone = 1500;

/// No process gets over these, though another of its threads may go on to log a success.
bool is_lasting(Sign sign) {
    return sign == Sign::link_failed || sign == Sign::gpu_fault || sign == Sign::operations_differ ||
           sign == Sign::killed || sign == Sign::exited || sign == Sign::out_of_memory;
}

bool is_in_scope(const Clue& clue, LogIndex::Scope scope) {
    if (clue.earlier_run != (scope == LogIndex::Scope::earlier_runs)) return false;
    // Slurm reports these only as it ends the step.
    const bool told_late = clue.sign == Sign::out_of_memory || clue.sign == Sign::node_failed;
    // No cancellation brings these about, so they have only waited in a buffer.
    const bool of_set_up = clue.sign == Sign::warning || clue.sign == Sign::init_refused ||
                           says(clue, {"Cannot allocate memory"});
    if (clue.after_cancel && !told_late && !of_set_up && clue.sign != Sign::cancelled) return false;
    if (!clue.survived || is_lasting(clue.sign)) return true;
    return scope == LogIndex::Scope::survived_too && clue.sign != Sign::connect_retried;
}

}  // namespace

bool is_complaint(const Clue& clue) {
    using enum Sign;
    constexpr std::array signs{init_refused,    operations_differ, gpu_full,       cuda_failed, p2p_failed,
                               link_failed,     adapter_failed,    connect_failed, peer_lost,   nccl_failed,
                               clients_missing, store_unreachable, id_awaited,     key_awaited, ranks_absent,
                               timed_out,       watchdog_stuck};
    return std::ranges::count(signs, clue.sign) != 0;
}

bool says(const Clue& clue, std::initializer_list<std::string_view> any_of_these) {
    return std::ranges::any_of(any_of_these, [&](std::string_view words) {
        return clue.quote.text.find(words) != std::string::npos;
    });
}

LogIndex::LogIndex(const JobView& job, Scope scope) : job_(job) {
    for (const Clue& clue : log_evidence().clues) {
        if (!is_in_scope(clue, scope)) continue;
        clues_.push_back(&clue);
        shows_trouble_ = shows_trouble_ || is_complaint(clue) || clue.sign == Sign::cancelled;
        if (!is_complaint(clue)) continue;
        if (clue.origin.rank) complaint_of_rank_.emplace(*clue.origin.rank, &clue);
        if (clue.origin.task) complaint_of_task_.emplace(*clue.origin.task, &clue);
    }
    end_ = Onset(clues({Sign::timed_out, Sign::cancelled}));
    cancellation_ = Onset(clues({Sign::cancelled}));
    was_told_of_error_ = std::ranges::any_of(
        clues({Sign::peer_lost, Sign::nccl_failed}),
        [&](const Clue* clue) { return !clue->from_nccl && end_.precedes(*clue) != true; });
    if (scope == Scope::earlier_runs) return;
    progress_reports_ = log_evidence().progress_reports;
    outlived_init_ =
        !was_told_of_error_ && std::ranges::any_of(progress_reports_, [](const CollectiveProgress& progress) {
            return progress.timed_out && progress.waits_in > first_collectives;
        });
    world_size_ = log_evidence().world_size;

    std::set<std::string_view> hosts;
    owned_.reserve(job.ranks().size());
    for (const ProcRef id : job.ranks()) {
        const RankProcess& proc = job.at(id);
        const auto task = static_cast<std::size_t>(proc.task->id);
        if (task >= log_evidence().key_lines.size()) continue;
        const Party& party = owned_.emplace_back(Party{{proc.rank, proc.host(), proc.task->id},
                                                       proc.process,
                                                       &log_evidence().key_lines[task],
                                                       proc.task});
        parties_.push_back(&party);
        if (proc.rank) party_of_rank_.emplace(*proc.rank, &party);
        if (!proc.host().empty()) hosts.insert(proc.host());
    }
    host_count_ = hosts.size();
}

Clues LogIndex::clues(std::initializer_list<Sign> signs) const {
    return only(clues_, [&](const Clue* clue) { return std::ranges::count(signs, clue->sign) != 0; });
}

bool LogIndex::may_follow_the_end(const Clue& clue) const {
    return !was_told_of_error_ && (!end_.precedes(clue).has_value() || cancellation_.precedes(clue) == true);
}

const Party* LogIndex::party_of(int rank) const {
    const auto found = party_of_rank_.find(rank);
    return found == party_of_rank_.end() ? nullptr : found->second;
}

const Party* LogIndex::party_of(const LineOrigin& origin) const {
    const auto found =
        std::ranges::find(parties_, origin.task, [](const Party* party) { return party->origin.task; });
    return found == parties_.end() ? nullptr : *found;
}

LineOrigin LogIndex::origin_of(int rank) const {
    const Party* party = party_of(rank);
    return party != nullptr ? party->origin : LineOrigin{.rank = rank};
}

const Clue* LogIndex::complaint_of(const LineOrigin& origin) const {
    if (origin.rank && complaint_of_rank_.contains(*origin.rank)) return complaint_of_rank_.at(*origin.rank);
    if (origin.task && complaint_of_task_.contains(*origin.task)) return complaint_of_task_.at(*origin.task);
    return nullptr;
}

Onset::Onset(const Clues& clues) {
    for (const Clue* clue : clues) {
        first_in_file_.emplace(clue->quote.file, clue);
        if (clue->time) first_time_ = std::min(first_time_.value_or(*clue->time), *clue->time);
    }
}

std::optional<bool> Onset::precedes(const Clue& clue) const {
    if (first_in_file_.empty()) return false;
    const Seconds lead = clue.time && first_time_ ? *clue.time - *first_time_ : 0;
    const auto own = first_in_file_.find(clue.quote.file);
    if (own == first_in_file_.end()) {
        if (std::abs(lead) <= clock_spread) return std::nullopt;
        return lead > 0;
    }
    // Buffered lines come late, so stamps that clearly differ count for more than the order of lines.
    const Clue& first = *own->second;
    if (first.time && std::abs(lead) > clock_spread && std::abs(lead) < nearest_zone) return lead > 0;
    return first.quote.line < clue.quote.line;
}

}  // namespace nccl_diag::logged
