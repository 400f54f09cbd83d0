#include "logs/nccl_communicators.h"

#include "logs/nccl_log.h"
#include "logs/scan.h"

namespace nccl_diag {
namespace {

using scan::after;
using scan::has;
using State = CommunicatorState;

constexpr std::size_t most_logged_communicators = 512;

std::uint64_t mixed(std::uint64_t seed, std::uint64_t value) {
    const std::uint64_t product = (seed ^ (value + 0x632be59bd9b4e019)) * 0x9e3779b97f4a7c15;
    return product ^ (product >> 32);
}

bool is_logged(const Communicator& each) {
    return each.serial >= first_logged_serial;
}

bool has_ended(const Communicator& each) {
    return each.state == State::destroyed || each.state == State::aborted;
}

Communicator* find_at(Process& process, std::uint64_t address) {
    for (auto each = process.communicators.rbegin(); each != process.communicators.rend(); ++each) {
        if (is_logged(*each) && !has_ended(*each) && each->address == address) return &*each;
    }
    return nullptr;
}

std::optional<State> state_announced(std::string_view message) {
    if (has(message, "- Init START")) return State::initialising;
    if (has(message, "- Init COMPLETE")) return State::ready;
    if (has(message, "- Destroy COMPLETE")) return State::destroyed;
    if (scan::has_any(message, {"- Abort COMPLETE", "- Revoke COMPLETE"})) return State::aborted;
    return std::nullopt;
}

Origin origin_of(const Milestone& milestone) {
    if (has(milestone.call, "Shrink")) return Origin::shrink;
    if (has(milestone.call, "Grow")) return Origin::grow;
    if (milestone.parent_address != 0) return Origin::split;
    if (has(milestone.call, "InitAll")) return Origin::init_all;
    return milestone.id != 0 ? Origin::unique_id : Origin::unknown;
}

/// With NCCL_COMM_ID every communicator logs the same id, so each further use gets its own.
std::uint64_t id_for_this_use(const Process& process, const Milestone& milestone) {
    const auto& all = process.communicators;
    const auto uses = std::count_if(all.begin(), all.end(), [&](const Communicator& each) {
        return is_logged(each) && each.nccl_hash == milestone.id && each.rank == milestone.rank;
    });
    return milestone.id == 0 || uses == 0 ? milestone.id : mixed(milestone.id, uses);
}

bool add_communicator(Process& process, const Milestone& milestone, Moment now) {
    auto& all = process.communicators;
    const std::uint32_t serial = std::max(first_logged_serial, all.empty() ? 0 : all.back().serial + 1);
    if (all.size() >= most_logged_communicators) {
        const auto ended = std::find_if(all.begin(), all.end(), [](const Communicator& each) {
            return is_logged(each) && has_ended(each);
        });
        if (ended == all.end()) return false;
        all.erase(ended);
    }
    Communicator added{.serial = serial,
                       .id = id_for_this_use(process, milestone),
                       .nccl_hash = milestone.id,
                       .address = milestone.address,
                       .origin = origin_of(milestone),
                       .rank = milestone.rank,
                       .size = milestone.size,
                       .init_call = std::string(milestone.call.substr(0, 64)),
                       .child_number = milestone.child_number,
                       .state = milestone.state,
                       .entered_at = now,
                       .changed_at = now};
    if (auto* parent = milestone.parent_address != 0 ? find_at(process, milestone.parent_address) : nullptr) {
        added.parent_serial = parent->serial;
        parent->children = std::max(parent->children, milestone.child_number);
        if (added.id == 0 && parent->id != 0 && added.origin == Origin::split && milestone.child_number != 0)
            added.id = mixed(mixed(parent->id, milestone.child_number), milestone.color);
    }
    all.push_back(std::move(added));
    return true;
}

bool apply_milestone(Process& process, const Milestone& milestone, Moment now) {
    Communicator* known = find_at(process, milestone.address);
    if (known != nullptr && (known->rank != milestone.rank || known->size != milestone.size)) known = nullptr;
    if (milestone.state == State::initialising) return add_communicator(process, milestone, now);
    // Releases before 2.18 log no start.
    if (milestone.state == State::ready && (known == nullptr || known->state == State::ready))
        return add_communicator(process, milestone, now);
    if (known == nullptr) return false;
    known->state = milestone.state;
    known->changed_at = now;
    if (milestone.state == State::ready) known->error = 0;
    return true;
}

}  // namespace

std::optional<Milestone> parse_milestone(std::string_view message) {
    if (message.starts_with("[Rank ")) message = after(message, "] ");
    const auto state = state_announced(message);
    const auto hex = [&](std::string_view label) {
        return scan::number<std::uint64_t>(after(message, label), 16);
    };
    const auto decimal = [&](std::string_view label) { return scan::number(after(message, label)); };
    if (!state) return std::nullopt;
    const auto rank = decimal(" rank ");
    const auto size = decimal(has(message, " nranks ") ? " nranks " : " nRanks ");
    if (!rank || !size || *rank < 0 || *rank >= *size) return std::nullopt;
    const auto child_number = decimal(has(message, " splitCount ") ? " splitCount " : " childCount ");
    return Milestone{.state = *state,
                     .call = message.starts_with("comm ") ? std::string_view{} : scan::until(message, " "),
                     .address = hex("comm ").value_or(0),
                     .rank = *rank,
                     .size = *size,
                     .bus_id = hex(" busId "),
                     .id = hex(" commId ").value_or(0),
                     .parent_address = hex(" parent ").value_or(0),
                     .child_number = static_cast<std::uint32_t>(child_number.value_or(0)),
                     .color = decimal(" color ").value_or(0)};
}

bool record_milestone(Process& process, const Milestone& milestone, Moment now) {
    auto& all = process.communicators;
    if (std::any_of(all.begin(), all.end(), [](const Communicator& each) { return each.wrapped; }))
        return std::erase_if(all, is_logged) > 0;
    if (!apply_milestone(process, milestone, now)) return false;
    process.advanced_at = now;
    return true;
}

bool record_failed_init(Process& process, int error, Moment now) {
    Communicator* only = nullptr;
    for (Communicator& each : process.communicators) {
        if (!is_logged(each) || each.state != State::initialising) continue;
        if (only != nullptr) return false;
        only = &each;
    }
    if (only == nullptr) return false;
    only->state = State::failed;
    only->error = error;
    only->changed_at = process.advanced_at = now;
    return true;
}

}  // namespace nccl_diag
