#include "env/packing.h"

#include <algorithm>

#include "evidence/fields.h"
#include "util/counted_texts.h"

namespace nccl_diag::env {

std::string packed(const Environment& environment) {
    std::string text;
    for (const auto& [name, variable] : environment) {
        const std::string source(id_of(variable.source));
        text += counted_texts({name, variable.value, source, variable.place, variable.reason});
    }
    return text;
}

Environment unpacked(std::string_view text) {
    constexpr auto sources = names_of(Source{});
    const auto parts = uncounted_texts(text);
    Environment environment;
    for (std::size_t at = 0; at + 4 < parts.size(); at += 5) {
        const auto* source = std::ranges::find(sources, parts[at + 2]);
        if (source == sources.end()) break;
        environment[parts[at]] = {parts[at + 1], static_cast<Source>(source - sources.begin()), parts[at + 3],
                                  parts[at + 4]};
    }
    return environment;
}

}  // namespace nccl_diag::env
