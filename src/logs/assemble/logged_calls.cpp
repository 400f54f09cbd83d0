#include "logs/assemble/logged_calls.h"

#include <fmt/core.h>

#include <array>

#include "evidence/names.h"
#include "logs/formats/quick_text.h"

namespace nccl_diag::logs {
namespace {

constexpr std::size_t max_call_groups = 1 << 16;
constexpr std::size_t max_call_shapes = 1 << 16;
constexpr std::size_t groups_per_process = 16;
constexpr std::size_t max_address_length = 18;
constexpr std::size_t ring_of_shapes = 1 << 16;
constexpr std::size_t shapes_in_all_rings = 1 << 22;

struct DataType {
    std::string_view name;
    std::uint64_t bytes;
};
constexpr auto data_types = std::to_array<DataType>({{"int8", 1},
                                                     {"uint8", 1},
                                                     {"int32", 4},
                                                     {"uint32", 4},
                                                     {"int64", 8},
                                                     {"uint64", 8},
                                                     {"float16", 2},
                                                     {"float32", 4},
                                                     {"float64", 8},
                                                     {"bfloat16", 2},
                                                     {"float8e4m3", 1},
                                                     {"float8e5m2", 1},
                                                     {"", 1}});
constexpr std::array reductions{"sum", "prod", "max", "min", "avg", "custom"};

std::optional<Operation> parse_call(std::string_view function, std::string_view arguments) {
    const auto field = [&](std::string_view label) {
        return leading_int<std::size_t>(after(arguments, label));
    };
    const auto count = field("count ");
    const auto type_number = field(" datatype ");
    const auto reduction = field(" op ");
    const auto root = leading_int(after(arguments, " root "));
    if (!count || !type_number || !reduction || !root) return std::nullopt;
    const DataType& type = data_types.at(std::min(*type_number, data_types.size() - 1));
    Operation operation{.function = std::string(function), .count = *count, .type = std::string(type.name)};
    if (has(function, "Reduce"))
        operation.reduction = reductions.at(std::min(*reduction, reductions.size() - 1));
    if (function == "Broadcast" || function == "Reduce") operation.root = root;
    // Ranks may give different types to a collective that only moves bytes, so its size in bytes counts.
    operation.fingerprint = fingerprint_of(fmt::format("{} {} {} {} {}", function, *count * type.bytes,
                                                       operation.root.value_or(0), operation.reduction,
                                                       operation.reduction.empty() ? "" : type.name));
    return operation;
}

}  // namespace

std::uint64_t fingerprint_of(std::string_view description) {
    return std::hash<std::string_view>{}(description) % (digest_modulus - 1) + 1;
}

Track track_of(std::uint64_t number, Operation operation) {
    return {
        .count = number,
        .history = History{.digest = {.count = number}, .shapes = {{std::move(operation)}}, .recent = {0}}};
}

void CallCounter::open(std::vector<LoggedCalls>& calls, const Process& process, const Communicator& comm) {
    std::erase_if(calls, [&](const LoggedCalls& old) { return old.address == comm.address; });
    // Releases before 2.18 log no id, so only each process's first communicator can be matched up.
    const std::uint64_t id = comm.id != 0 ? comm.id : process.communicators.size() == 1 ? comm.size : 0;
    if (id == 0 || comm.size < 2 || calls.size() >= groups_per_process || groups_.size() >= max_call_groups)
        return;
    const auto [entry, fresh] = group_index_.emplace(id, groups_.size());
    if (fresh) groups_.push_back({.id = id, .size = comm.size});
    calls.push_back({.address = comm.address, .group = entry->second, .rank = comm.rank});
}

std::optional<std::uint32_t> CallCounter::shape_of(std::string_view function, std::string_view arguments) {
    const std::size_t key = quick_hash(arguments, quick_hash(function));
    auto& recent = recent_shapes_[key % recent_shapes_.size()];
    if (recent.first == key) return recent.second;
    if (const auto known = shape_index_.find(key); known != shape_index_.end())
        return (recent = *known).second;
    auto operation = shapes_.size() < max_call_shapes ? parse_call(function, arguments) : std::nullopt;
    if (!operation) return std::nullopt;
    shapes_.push_back(std::move(*operation));
    return shape_index_[key] = static_cast<std::uint32_t>(shapes_.size() - 1);
}

void CallCounter::count(std::span<LoggedCalls> calls, std::string_view message, std::uint64_t line) {
    const std::string_view function = message.substr(0, message.find(':'));
    if (!trusted_ || function == "Send" || function == "Recv") return;

    // Finds "count " and "comm " by their rarer letters, searching from the 'v' of "recvbuff".
    const std::size_t start = find_literal(message, "ount ", message.find('v')) - 1;
    const std::size_t comm = find_literal(message, "mm ", start) - 2;
    if (start >= message.size() || comm >= message.size() || !has(message.substr(comm), "["))
        return distrust();
    if (const std::string_view digits = message.substr(comm + 5, max_address_length);
        digits != last_digits_) {
        last_digits_ = digits;
        last_address_ = leading_int<std::uint64_t>(digits, 16).value_or(0);
    }
    const auto own = std::ranges::find(calls, last_address_, &LoggedCalls::address);
    if (own == calls.end()) return;
    const auto shape = shape_of(function, message.substr(start, comm - start));
    if (!shape) return distrust();
    if (shapes_[*shape].count == 0) return;
    ++own->count;
    own->last_shape = *shape;
    if (own->odd_number != 0) return;
    own->line = line;
    compare(groups_[own->group], *own);
}

void CallCounter::compare(Group& group, LoggedCalls& calls) {
    if (calls.count > group.count) {
        const bool grows = group.shapes.size() == group.count && group.count < ring_of_shapes &&
                           (remembered_ < shapes_in_all_rings || group.shapes.empty());
        if (grows) group.shapes.resize(group.count + 1);
        remembered_ += grows ? 1 : 0;
        group.shapes[group.count++ % group.shapes.size()] = calls.last_shape;
        return;
    }
    if (group.count - calls.count >= group.shapes.size()) return;
    const std::uint32_t usual = group.shapes[(calls.count - 1) % group.shapes.size()];
    if (shapes_[usual].fingerprint == shapes_[calls.last_shape].fingerprint) return;
    calls.odd_number = calls.count;
    calls.odd_shape = calls.last_shape;
    if (group.first_difference != 0 && group.first_difference <= calls.count) return;
    group.first_difference = calls.count;
    group.usual_shape = usual;
}

std::optional<CollectiveProgress> CallCounter::progress_of(const LoggedCalls& calls) const {
    const Group& group = groups_[calls.group];
    if (!trusted_ || group.count == 0) return std::nullopt;
    CollectiveProgress progress{.group = name_of({.id = group.id}),
                                .rank = calls.rank,
                                .size = group.size,
                                .issued = calls.count,
                                .quote = {.line = calls.line}};
    if (calls.count == 0) return progress;
    const std::uint64_t number =
        group.first_difference != 0 ? std::min(group.first_difference, calls.count) : calls.count;
    const std::uint32_t shape = number == calls.odd_number         ? calls.odd_shape
                                : number == group.first_difference ? group.usual_shape
                                                                   : calls.last_shape;
    progress.calls = track_of(number, shapes_[shape]);
    const std::uint64_t quoted = calls.odd_number != 0 ? calls.odd_number : calls.count;
    progress.quote.text =
        fmt::format("collective {}: {}", quoted,
                    name_of(shapes_[calls.odd_number != 0 ? calls.odd_shape : calls.last_shape]));
    return progress;
}

}  // namespace nccl_diag::logs
