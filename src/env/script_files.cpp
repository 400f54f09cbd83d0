#include "env/script_files.h"

#include <fmt/core.h>

#include <filesystem>

#include "env/catalogue.h"
#include "env/script_text.h"
#include "env/spelling.h"

namespace nccl_diag::env {
namespace {

constexpr std::size_t max_included_length = 256 << 10;
constexpr std::size_t max_files_looked_for = 200;

std::string joined_path(const std::string& folder, const std::string& path) {
    return (std::filesystem::path(folder) / path).lexically_normal();
}

std::string parent_folder(const std::string& path) {
    return std::filesystem::path(path).parent_path();
}

/// The folder that an expansion stands for, if it is one of the usual ways to name the job's or the script's.
std::optional<std::string> folder_in_expansion(std::string_view expansion, const Folder& folder) {
    const std::string name(until(expansion.substr(expansion.starts_with("${") ? 2 : 1), ":-}"));
    if (name == "SLURM_SUBMIT_DIR") return "";
    if (is_one_of(name, {"PWD", "(pwd)", "pwd`"})) return folder.present;
    const std::string text =
        is_variable_name(name) ? folder.written_value(name).value_or("") : std::string(expansion);
    if (text.empty() || expansion_length(text) != text.size()) return std::nullopt;
    if (has(text, "SLURM_SUBMIT_DIR") && !has(text, "/")) return "";
    const bool names_own_folder = has_any(text, {"$0", "${0}", "BASH_SOURCE"}) && has(text, "dirname") &&
                                  text.find("dirname") == text.rfind("dirname") && !has(text, "..");
    return names_own_folder ? std::optional(parent_folder(folder.script)) : std::nullopt;
}

std::string key_of(const Word& file, const Folder& folder) {
    return resolve_path(file, folder).value_or(file.text.substr(file.text.starts_with("./") ? 2 : 0));
}

/// These return early in a shell that is not interactive, in ways that the reader does not follow.
bool is_start_up_file(const std::string& path) {
    return is_one_of(program_of({path}), {".bashrc", ".bash_profile", ".profile", ".zshrc", "bashrc",
                                          "bash.bashrc", "profile", "conda.sh", "mamba.sh"}) ||
           has_any(path, {"/lmod/", "/Modules/", "/modules.sh", "lmod.sh"});
}

/// Whether a file that cannot be seen is likelier a script than a compiled program.
bool seems_a_script(const Word& file, ScriptFiles::Use use) {
    const std::string name = lower(program_of(file));
    if (use.by_shell || has_script_suffix(name)) return true;
    if (has(name, ".")) return false;
    return use.wraps_launcher || has(name, "wrap") ||
           (has(file.text, "/") && (name.starts_with("run") || has_any(name, {"launch", "bind"})));
}

}  // namespace

ScriptText file_script(std::string text, const std::string& path) {
    const auto lines = std::ranges::count(text, '\n') + (text.ends_with('\n') ? 0 : 1);
    return {std::move(text), path, 1, static_cast<int>(lines)};
}

std::optional<std::string> resolve_path(const Word& word, const Folder& folder) {
    if (is_one_of(word.text, {"$0", "${0}", "${BASH_SOURCE[0]}", "$BASH_SOURCE"})) return folder.script;
    if (!word.computed && word.text.starts_with('/')) return joined_path("", word.text);
    const std::size_t length = word.computed ? expansion_length(word.text) : 0;
    std::string rest = word.text.substr(length);
    if (word.computed && piece_of_computed(rest).computed) return std::nullopt;
    if (length > 0 && !rest.empty() && !rest.starts_with('/')) return std::nullopt;
    const auto start = length > 0 ? folder_in_expansion(word.text.substr(0, length), folder) : folder.present;
    if (length > 0) rest = "." + rest;
    return start ? std::optional(joined_path(*start, rest)) : std::nullopt;
}

bool has_script_suffix(std::string_view name) {
    const auto dot = name.rfind('.');
    return dot != std::string_view::npos &&
           is_one_of(name.substr(dot), {".sh", ".bash", ".sbatch", ".slurm", ".sub"});
}

void ScriptFiles::write(const Word& file, const Folder& folder, const std::vector<ScriptText>& pieces,
                        bool appends) {
    if (file.text.starts_with("/dev/")) return;
    const auto [entry, fresh] = written_.try_emplace(key_of(file, folder));
    Written& written = entry->second;
    if (!appends) written = {};
    // A file that is appended to may have lines from before the job.
    if (const auto path = resolve_path(file, folder); fresh && appends && path && has_script_suffix(*path)) {
        if (const FoundScript* old = read_from_disk(*path)) written.pieces = old->pieces;
    }
    for (const ScriptText& piece : pieces)
        written.bytes += piece.text.size();
    written.complete &= !pieces.empty() && written.bytes <= max_included_length;
    if (written.complete) written.pieces.insert(written.pieces.end(), pieces.begin(), pieces.end());
}

bool ScriptFiles::is_written(const Word& file, const Folder& folder) const {
    return written_.contains(key_of(file, folder));
}

/// Null if the file cannot be read.
const FoundScript* ScriptFiles::read_from_disk(const std::string& path) {
    if (on_disk_.size() >= max_files_looked_for && !on_disk_.contains(path)) return nullptr;
    const auto [entry, fresh] = on_disk_.try_emplace(path);
    if (auto text = fresh ? reader_(path, max_included_length) : std::nullopt) {
        entry->second.emplace();
        if (text->starts_with("\ufeff")) text->erase(0, 3);
        if (text->find('\0') == std::string::npos && is_for_a_shell(*text))
            entry->second->pieces = {file_script(plain_script(*text, path, findings), path)};
    }
    return entry->second ? &*entry->second : nullptr;
}

FoundScript ScriptFiles::find(const Word& file, const Folder& folder, Use use) {
    const auto problem = [&](std::string_view why) {
        return FoundScript{.problem =
                               fmt::format("{} {}", is_private("", file.text) ? "its file" : file.text, why)};
    };
    const bool is_script = seems_a_script(file, use);
    if (!is_script && !has(file.text, "/") && !file.computed) return {};
    if (const auto written = written_.find(key_of(file, folder)); written != written_.end()) {
        const Written& content = written->second;
        if (!content.complete) return problem("is written by commands that are not followed");
        return is_for_a_shell(content.pieces.front().text) ? FoundScript{content.pieces} : FoundScript{};
    }
    const auto path = resolve_path(file, folder);
    if (!path)
        return is_script ? problem("has a path that is known only once the script runs") : FoundScript{};
    if (!is_script && (starts_with_any(*path, {"/usr/", "/bin/", "/sbin/"}) || path->ends_with(".py")))
        return {};
    if (is_start_up_file(*path)) return problem("sets up the shell, and is not followed");
    if (use.in_container && path->starts_with('/') && file.text.starts_with('/'))
        return is_script ? problem("is in the container") : FoundScript{};
    const FoundScript* found = read_from_disk(*path);
    if (found == nullptr) found = read_from_disk(joined_path(parent_folder(job_script_), *path));
    if (found == nullptr)
        return is_script ? problem("is absent, unreadable or larger than 256 KiB") : FoundScript{};
    return found->pieces.empty() && use.by_shell ? problem("is not a shell script") : *found;
}

}  // namespace nccl_diag::env
