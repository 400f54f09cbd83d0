#include "env/branches.h"

#include "env/shell.h"

namespace nccl_diag::env {

void mark_changes_computed(Environment& result, const Environment& before, const Environment& now) {
    for (const auto& [name, variable] : now) {
        const auto old = before.find(name);
        if (old == before.end() || old->second != variable) mark_conditional(result[name] = variable);
    }
    for (auto& [name, variable] : result) {
        if (before.contains(name) && !now.contains(name)) mark_conditional(variable);
    }
}

std::size_t bytes_of(const Environment& environment) {
    std::size_t bytes = 0;
    for (const auto& [name, variable] : environment) {
        bytes += name.size() + variable.value.size() + sizeof variable;
        if (!variable.elements) continue;
        for (const std::string& element : *variable.elements)
            bytes += element.size() + sizeof(std::string);
    }
    return bytes;
}

void Branches::count_copy() {
    constexpr std::size_t max_bytes_copied = std::size_t{128} << 20;
    bytes_copied_ += bytes_of(now.exported) + bytes_of(now.unexported) + sizeof(Part);
    if (bytes_copied_ > max_bytes_copied) throw UnreadableScript("it has too many branches and variables");
}

void Branches::open(Kind kind) {
    constexpr std::size_t max_depth = 200;
    if (open_.size() == max_depth) throw UnreadableScript("its branches are nested too deeply");
    if (kind == Kind::group) return open_.push_back({kind});
    count_copy();
    open_.push_back({kind, now, now});
}

void Branches::next_branch() {
    count_copy();
    Part& part = open_.back();
    if (part.kind == Kind::choice || part.kind == Kind::guarded) {
        mark_changes_computed(part.after.exported, part.before.exported, now.exported);
        mark_changes_computed(part.after.unexported, part.before.unexported, now.unexported);
    }
    now = part.before;
}

void Branches::close() {
    if (!is_in(Kind::group)) {
        next_branch();
        now = std::move(open_.back().after);
    }
    open_.pop_back();
}

const Environment* Branches::last_certain() const {
    for (const Part& part : open_) {
        if (part.kind != Kind::group && part.kind != Kind::subshell) return &part.before.exported;
    }
    return nullptr;
}

}  // namespace nccl_diag::env
