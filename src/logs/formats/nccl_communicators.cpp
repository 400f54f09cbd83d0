#include "logs/formats/nccl_communicators.h"

#include <utility>

#include "logs/formats/nccl_log.h"
#include "util/strings.h"

namespace nccl_diag {
namespace {

using State = CommunicatorState;

constexpr std::size_t max_logged_communicators = 512;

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
    message.remove_prefix(std::min(message.find('-'), message.size()));
    if (has(message, "- Init START")) return State::initialising;
    if (has(message, "- Init COMPLETE")) return State::ready;
    if (has(message, "- Destroy COMPLETE")) return State::destroyed;
    if (has_any(message, {"- Abort COMPLETE", "- Revoke COMPLETE"})) return State::aborted;
    return std::nullopt;
}

void read_field(std::string_view label, std::string_view value, Milestone& milestone) {
    const auto hex = [&] { return leading_int<std::uint64_t>(value, 16); };
    const auto decimal = [&] { return leading_int(value).value_or(-1); };
    if (label == "comm") milestone.address = hex().value_or(0);
    if (label == "rank") milestone.rank = decimal();
    if (label == "nranks" || label == "nRanks") milestone.size = decimal();
    if (label == "busId") milestone.bus_id = hex();
    if (label == "commId") milestone.id = hex().value_or(0);
    if (label == "parent") milestone.parent_address = hex().value_or(0);
    if (label == "splitCount" || label == "childCount") milestone.child_number = std::max(decimal(), 0);
    if (label == "color") milestone.color = decimal();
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
    const auto uses = std::ranges::count_if(process.communicators, [&](const Communicator& each) {
        return is_logged(each) && each.nccl_hash == milestone.id && each.rank == milestone.rank;
    });
    return milestone.id == 0 || uses == 0 ? milestone.id : mixed(milestone.id, uses);
}

bool add_communicator(Process& process, const Milestone& milestone, Moment now) {
    auto& all = process.communicators;
    const std::uint32_t serial = std::max(first_logged_serial, all.empty() ? 0 : all.back().serial + 1);
    if (all.size() >= max_logged_communicators) {
        const auto ended =
            std::ranges::find_if(all, [](auto& each) { return is_logged(each) && has_ended(each); });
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
    // From 2.30 NCCL logs no end by default, but it reuses a communicator's address only after that end.
    if (known != nullptr && known->state == State::ready && milestone.state == State::initialising) {
        known->state = State::destroyed;
        known->changed_at = now;
    }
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
    if (!state) return std::nullopt;
    Milestone milestone{.state = *state, .rank = -1};
    std::string_view label = message.substr(0, message.find(' '));
    if (label != "comm") milestone.call = label;
    for (std::string_view rest = after(message, " "); !rest.empty();) {
        const std::string_view word = rest.substr(0, rest.find(' '));
        rest.remove_prefix(std::min(word.size() + 1, rest.size()));
        read_field(std::exchange(label, word), word, milestone);
    }
    if (milestone.rank < 0 || milestone.rank >= milestone.size) return std::nullopt;
    return milestone;
}

bool record_milestone(Process& process, const Milestone& milestone, Moment now) {
    auto& all = process.communicators;
    if (std::ranges::any_of(all, &Communicator::wrapped)) return std::erase_if(all, is_logged) > 0;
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
