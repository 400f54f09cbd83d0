#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

namespace nccl_diag {

using Variables = std::map<std::string, std::string>;

/// New values by name. An absent value removes the variable.
using VariableChanges = std::map<std::string, std::optional<std::string>>;

/// From a null-terminated array of "NAME=VALUE". The first of two alike wins, as for getenv.
Variables variables_from(const char* const* entries);
std::vector<std::string> entries_of(const Variables& variables);

/// Empty if it is unset.
std::string variable_text(const Variables& variables, const std::string& name);
std::optional<unsigned> variable_number(const Variables& variables, const std::string& name);

/// `ours`, and one more variable from which undo_changes can tell what they replaced in `before`.
VariableChanges undoable_changes(const Variables& before, const Variables& ours);

/// The changes that give a program inside a watched task its user's environment back, before it launches
/// tasks of its own. A variable that the user has changed since stays.
VariableChanges undo_changes(const Variables& current);

Variables with_changes(Variables variables, const VariableChanges& changes);
void change_own_environment(const VariableChanges& changes);

}  // namespace nccl_diag
