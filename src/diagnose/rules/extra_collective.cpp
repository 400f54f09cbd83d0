#include <fmt/core.h>

#include <algorithm>

#include "diagnose/causes.h"
#include "diagnose/waits/digests.h"
#include "evidence/wording.h"
#include "util/format.h"

namespace nccl_diag {
namespace {

const Track& issued_in(const Communicator& comm) {
    return comm.profiled && comm.launches.count > comm.calls.count ? comm.launches : comm.calls;
}

std::optional<Verdict> extra_collective_in(const JobView& job, const Communicator& finished) {
    const std::uint64_t count = issued_in(finished).count;
    ProcRefs done;
    ProcRefs ahead;
    const Operation* operation = nullptr;
    for (const CommMember& member : job.members_of(finished.id).members) {
        const Track& track = issued_in(*member.comm);
        if (track.count == count && has_finished(job, member)) done.push_back(member.proc);
        if (track.count <= count) continue;
        ahead.push_back(member.proc);
        if (operation == nullptr) operation = operation_at(track, count + 1);
    }
    if (ahead.empty() || finished.size < 2 || 2 * std::ssize(done) <= finished.size) return std::nullopt;
    const std::string extra = operation != nullptr ? ", " + operation_text(*operation) : "";
    return Verdict{
        .cause = Cause::collective_mismatch,
        .certainty = Certainty::likely,
        .summary = fmt::format("{} issued a collective after the others had finished", job.name(ahead)),
        .culprits = job.culprits(ahead),
        .details = {fmt::format("{} finished after {} ({})", job.short_name(done),
                                count_text(count, "collective"), communicator_text(finished)),
                    fmt::format("{} issued collective {}{}", job.short_name(ahead), count + 1, extra)},
        .next = {fmt::format("Look for a call that only {} made, or a longer share of the data there.",
                             job.short_name(ahead))}};
}

}  // namespace

std::optional<Verdict> extra_collective(const JobView& job, ProcRef finisher) {
    for (const Communicator& comm : job.process(finisher).communicators) {
        if (comm.id == 0 || !has_finished(job, {finisher, &comm}) || job.members_of(comm.id).mixes_exchanges)
            continue;
        if (auto verdict = extra_collective_in(job, comm)) return verdict;
    }
    return std::nullopt;
}

}  // namespace nccl_diag
