#include "store/saved.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <nlohmann/json.hpp>
#include <utility>

#include "evidence/fields.h"

namespace nccl_diag {
namespace {

using Json = nlohmann::json;

constexpr int max_nesting_depth = 32;

/// The library would wrap such a number round, and so turn one rank into another.
template <class T>
bool is_out_of_range(const Json& json) {
    if (json.is_number_unsigned()) return !std::in_range<T>(json.get<std::uint64_t>());
    if (json.is_number_integer()) return !std::in_range<T>(json.get<std::int64_t>());
    if (!json.is_number_float()) return false;
    using Limits = std::numeric_limits<T>;
    const auto number = json.get<double>();
    return number < static_cast<double>(Limits::min()) || number >= std::ldexp(1.0, Limits::digits);
}

template <class T>
void read_json(const Json& json, T& value, std::vector<Frames>& lists) {
    if constexpr (std::is_same_v<T, Moment>) {
        json.get_to(value.seconds);
    } else if constexpr (std::is_enum_v<T>) {
        const auto names = names_of(value);
        const auto found = std::find(names.begin(), names.end(), json.get<std::string>());
        if (found == names.end()) throw UnreadableEvidence("unknown value " + json.dump());
        value = static_cast<T>(found - names.begin());
    } else if constexpr (std::is_same_v<T, Frames>) {
        if (!json.is_number_unsigned()) {
            read_json(json, value.edit(), lists);
            lists.push_back(value);
        } else if (json < lists.size()) {
            value = lists[json.get<std::size_t>()];
        } else {
            throw UnreadableEvidence("no list of frames has the number " + json.dump());
        }
    } else if constexpr (is_a<T, std::optional>) {
        if (!json.is_null()) read_json(json, value.emplace(), lists);
    } else if constexpr (is_a<T, std::vector>) {
        for (const Json& item : json.get_ref<const Json::array_t&>()) {
            read_json(item, value.emplace_back(), lists);
        }
    } else if constexpr (requires { std::tuple_size<T>::value; }) {
        for (std::size_t index = 0; index < value.size(); ++index) {
            read_json(json.at(index), value[index], lists);
        }
    } else if constexpr (Record<T>) {
        const auto& object = json.get_ref<const Json::object_t&>();
        fields(
            [&](const char* name, auto& field) {
                if (const auto found = object.find(name); found != object.end())
                    read_json(found->second, field, lists);
            },
            value);
    } else if constexpr (std::is_integral_v<T> && !std::is_same_v<T, bool>) {
        if (is_out_of_range<T>(json))
            throw UnreadableEvidence("the number " + json.dump() + " is out of range");
        json.get_to(value);
    } else {
        json.get_to(value);
    }
}

}  // namespace

Evidence from_saved(std::string_view text) try {
    std::vector<Task> tasks;
    std::vector<Frames> lists;
    bool in_tasks = false;
    const Json json = Json::parse(text, [&](int depth, Json::parse_event_t event, Json& parsed) {
        if (depth > max_nesting_depth) throw UnreadableEvidence("nested more than 32 deep");
        if (depth == 1 && event == Json::parse_event_t::key) in_tasks = parsed == "tasks";
        if (depth != 2 || !in_tasks || event != Json::parse_event_t::object_end) return true;
        read_json(parsed, tasks.emplace_back(), lists);
        return false;
    });
    if (!json.is_object() || !json.contains("format") || !json.contains("tasks")) {
        throw UnreadableEvidence("it is JSON, but not a saved step");
    }
    if (json["format"] != saved_format) {
        throw UnreadableEvidence("it has format " + json["format"].dump() +
                                 " and this version reads format " + std::to_string(saved_format) +
                                 "; upgrade nccl-diag");
    }
    Evidence evidence;
    read_json(json, evidence, lists);
    evidence.tasks = std::move(tasks);
    // In a step saved by 0.1.0, only the lag shows that it was large.
    if (!json.contains("large")) evidence.large = evidence.lag > 0;
    return evidence;
} catch (const Json::exception& error) {
    throw UnreadableEvidence(error.what());
}

}  // namespace nccl_diag
