#include "evidence/saved.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <utility>

#include "evidence/fields.h"

namespace nccl_diag {
namespace {

using Json = nlohmann::json;

constexpr int deepest_nesting = 32;

template <class T>
Json json_of(const T& value);

template <Record T>
Json json_of_record(const T& record) {
    static const T defaults{};
    Json object = Json::object();
    fields(
        [&]<class Field>(const char* name, const Field& field) {
            const auto offset =
                reinterpret_cast<const char*>(&field) - reinterpret_cast<const char*>(&record);
            const auto& usual =
                *reinterpret_cast<const Field*>(reinterpret_cast<const char*>(&defaults) + offset);
            if (!(field == usual)) object[name] = json_of(field);
        },
        record);
    return object;
}

template <class T>
Json json_of(const T& value) {
    if constexpr (std::is_same_v<T, Moment>) {
        return value.seconds;
    } else if constexpr (std::is_enum_v<T>) {
        return names_of(value).at(static_cast<std::size_t>(value));
    } else if constexpr (is_a<T, std::optional>) {
        return value ? json_of(*value) : Json();
    } else if constexpr (is_a<T, std::vector>) {
        Json list = Json::array();
        for (const auto& item : value) {
            list.push_back(json_of(item));
        }
        return list;
    } else if constexpr (Record<T>) {
        return json_of_record(value);
    } else {
        return value;
    }
}

template <class T>
void read_json(const Json& json, T& value) {
    if constexpr (std::is_same_v<T, Moment>) {
        json.get_to(value.seconds);
    } else if constexpr (std::is_enum_v<T>) {
        const auto names = names_of(value);
        const auto found = std::find(names.begin(), names.end(), json.get<std::string>());
        if (found == names.end()) throw UnreadableEvidence("unknown value " + json.dump());
        value = static_cast<T>(found - names.begin());
    } else if constexpr (is_a<T, std::optional>) {
        if (!json.is_null()) read_json(json, value.emplace());
    } else if constexpr (is_a<T, std::vector>) {
        for (const Json& item : json.get_ref<const Json::array_t&>()) {
            read_json(item, value.emplace_back());
        }
    } else if constexpr (Record<T>) {
        const auto& object = json.get_ref<const Json::object_t&>();
        fields(
            [&](const char* name, auto& field) {
                if (const auto found = object.find(name); found != object.end())
                    read_json(found->second, field);
            },
            value);
    } else {
        json.get_to(value);
    }
}

std::string dumped(const Json& json) {
    return json.dump(-1, ' ', false, Json::error_handler_t::replace);
}

}  // namespace

std::string to_saved(const Evidence& evidence) {
    std::string text = "{\"format\":" + std::to_string(saved_format);
    fields(
        [&]<class Field>(const char* name, const Field& field) {
            text += std::string(",\"") + name + "\":";
            // One task at a time: a tree of the whole step would be many times its size.
            if constexpr (std::is_same_v<Field, std::vector<Task>>) {
                text += '[';
                for (const Task& task : field) {
                    text += (&task == field.data() ? "\n" : ",\n") + dumped(json_of(task));
                }
                text += "\n]";
            } else {
                text += dumped(json_of(field));
            }
        },
        evidence);
    return text + "}\n";
}

Evidence from_saved(std::string_view text) try {
    std::vector<Task> tasks;
    bool in_tasks = false;
    const Json json = Json::parse(text, [&](int depth, Json::parse_event_t event, Json& parsed) {
        if (depth > deepest_nesting) throw UnreadableEvidence("nested more than 32 deep");
        if (depth == 1 && event == Json::parse_event_t::key) in_tasks = parsed == "tasks";
        if (depth != 2 || !in_tasks || event != Json::parse_event_t::object_end) return true;
        read_json(parsed, tasks.emplace_back());
        return false;
    });
    if (!json.is_object() || !json.contains("format") || !json.contains("tasks")) {
        throw UnreadableEvidence("it is JSON, but not a saved step");
    }
    if (json["format"] != saved_format) {
        throw UnreadableEvidence("it has format " + dumped(json["format"]) +
                                 " and this version reads format " + std::to_string(saved_format) +
                                 "; upgrade nccl-diag");
    }
    Evidence evidence;
    read_json(json, evidence);
    evidence.tasks = std::move(tasks);
    return evidence;
} catch (const Json::exception& error) {
    throw UnreadableEvidence(error.what());
}

}  // namespace nccl_diag
