#include "launcher/variables.h"

#include <charconv>
#include <cstdlib>
#include <string_view>

#include "util/counted_texts.h"

namespace nccl_diag {
namespace {

/// For each variable three counted texts: its name, our value, and "=" followed by its
/// earlier value if it had one.
constexpr const char* undo_variable = "NCCL_DIAG_UNDO";

}  // namespace

Variables variables_from(const char* const* entries) {
    Variables variables;
    for (; entries != nullptr && *entries != nullptr; ++entries) {
        const std::string_view entry = *entries;
        const std::size_t equals = entry.find('=');
        if (equals != std::string_view::npos)
            variables.emplace(entry.substr(0, equals), entry.substr(equals + 1));
    }
    return variables;
}

std::vector<std::string> entries_of(const Variables& variables) {
    std::vector<std::string> entries;
    for (const auto& [name, value] : variables) {
        entries.emplace_back(name).append("=").append(value);
    }
    return entries;
}

std::string variable_text(const Variables& variables, const std::string& name) {
    const auto found = variables.find(name);
    return found == variables.end() ? "" : found->second;
}

std::optional<unsigned> variable_number(const Variables& variables, const std::string& name) {
    const std::string text = variable_text(variables, name);
    unsigned number = 0;
    const auto [rest, error] = std::from_chars(text.data(), text.data() + text.size(), number);
    if (error != std::errc{} || *rest != '\0') return std::nullopt;
    return number;
}

VariableChanges undoable_changes(const Variables& before, const Variables& ours) {
    VariableChanges changes(ours.begin(), ours.end());
    std::string record;
    for (const auto& [name, value] : ours) {
        record += counted_texts({name, value, before.contains(name) ? "=" + before.at(name) : ""});
    }
    // An outer launcher's changes are undone after ours.
    changes[undo_variable] = record + variable_text(before, undo_variable);
    return changes;
}

VariableChanges undo_changes(const Variables& current) {
    if (!current.contains(undo_variable)) return {};
    VariableChanges changes{{undo_variable, std::nullopt}};
    const auto fields = uncounted_texts(current.at(undo_variable));
    for (std::size_t at = 0; at + 2 < fields.size(); at += 3) {
        const std::string& name = fields[at];
        const std::string& earlier = fields[at + 2];
        const auto value = changes.contains(name) ? changes.at(name) : variable_text(current, name);
        if (value != fields[at + 1]) continue;
        changes[name] = earlier.empty() ? std::nullopt : std::optional(earlier.substr(1));
    }
    return changes;
}

Variables with_changes(Variables variables, const VariableChanges& changes) {
    for (const auto& [name, value] : changes) {
        if (value) {
            variables[name] = *value;
        } else {
            variables.erase(name);
        }
    }
    return variables;
}

void change_own_environment(const VariableChanges& changes) {
    for (const auto& [name, value] : changes) {
        if (value) {
            setenv(name.c_str(), value->c_str(), 1);
        } else {
            unsetenv(name.c_str());
        }
    }
}

}  // namespace nccl_diag
