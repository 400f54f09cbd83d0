#include <algorithm>

#include "env/review.h"

namespace nccl_diag::env {
namespace {

constexpr Version strict_choices{2, 24};

std::set<std::string_view> read_choice_list(std::string_view list, const std::vector<std::string_view>& words,
                                            std::string& mistake) {
    const bool inverted = list.starts_with('^');
    std::set<std::string_view> enabled;
    if (inverted) enabled.insert(words.begin(), words.end());
    for (const auto& piece : split(list.substr(inverted ? 1 : 0), ",")) {
        const auto word =
            std::ranges::find_if(words, [&](auto known) { return upper(known) == upper(piece); });
        if (word == words.end()) {
            if (mistake.empty())
                mistake =
                    fmt::format("\"{}\" is not one of {}", piece, join({words.begin(), words.end()}, ", "));
        } else if (inverted) {
            enabled.erase(*word);
        } else {
            enabled.insert(*word);
        }
    }
    return enabled;
}

std::string corrected_choice_list(const std::string& list, const std::vector<std::string_view>& words) {
    const bool inverted = list.starts_with('^');
    Strings kept;
    for (const auto& piece : split(list, ", ")) {
        if (piece.starts_with('^') && !inverted) continue;
        const auto word = piece.substr(piece.starts_with('^') ? 1 : 0);
        if (const auto near = nearest(word, words); !near.empty())
            kept.emplace_back(near);
        else if (upper(word) == "COLLNET" && inverted)
            kept.emplace_back("CollNetDirect,CollNetChain");
    }
    return kept.empty() ? "" : (inverted ? "^" : "") + join(kept, ",");
}

std::string corrected_choices(const Entry& entry, const std::string& value, Version nccl) {
    Strings general, particular;
    for (const auto& clause : split(unquoted(value), ";")) {
        const auto parts = split(clause, ":");
        if (parts.empty()) continue;
        const auto list = corrected_choice_list(unquoted(parts.back()), entry.words(nccl));
        const auto function = nearest(unquoted(parts.front()), {collectives.begin(), collectives.end()});
        if (list.empty()) continue;
        if (parts.size() == 1)
            general.push_back(general.empty() || !list.starts_with('^') ? list : list.substr(1));
        else if (!function.empty() && nccl >= strict_choices)
            particular.push_back(fmt::format("{}:{}", function, list));
    }
    if (!general.empty()) particular.insert(particular.begin(), join(general, ","));
    return join(particular, ";");
}

bool can_run(const Review& review, std::string_view algorithm, std::string_view collective) {
    if (algorithm == "Ring") return true;
    if (collective == "Broadcast" || collective == "Reduce") return false;
    // A program can turn CollNet on through its communicator's config, but seldom does.
    if (algorithm.starts_with("CollNet") && !review.is_on("NCCL_COLLNET_ENABLE")) return false;
    if (algorithm.starts_with("NVLS") && review.integer("NCCL_NVLS_ENABLE") == 0) return false;
    if (algorithm == "NVLS" && review.spans_nodes() && !review.is_on("NCCL_COLLNET_ENABLE")) return false;
    if (algorithm == "NVLSTree" && review.job.nodes == 1) return false;
    return collective == "AllReduce" ? algorithm != "PAT"
                                     : is_one_of(algorithm, {"PAT", "NVLS", "CollNetDirect"});
}

void check_something_is_left(Review& review, const Entry& entry, const Choices& choices) {
    Strings unserved;
    bool none_enabled = true;
    for (std::size_t index = 0; index < collectives.size(); ++index) {
        const auto& enabled = choices.enabled.at(index);
        const auto runs = [&](auto word) {
            return entry.name != "NCCL_ALGO" || can_run(review, word, collectives.at(index));
        };
        if (std::ranges::none_of(enabled, runs)) unserved.emplace_back(collectives.at(index));
        none_enabled = none_enabled && enabled.empty();
    }
    if (unserved.size() == collectives.size()) {
        review.add(none_enabled && review.nccl >= strict_choices ? review.error_in_this_release()
                                                                 : Severity::warning,
                   entry.name, "with the other settings, that leaves nothing that a collective can use",
                   review.unset(entry.name));
    } else if (!unserved.empty() && review.nccl >= strict_choices) {
        const auto value = review.text(entry.name);
        review.warn(
            entry.name,
            fmt::format("from NCCL 2.24, {} will fail with \"no algorithm/protocol available\"",
                        join(unserved, ", ")),
            has(value, ":") ? review.unset(entry.name) : review.set(entry.name, "AllReduce:" + value));
    }
}

}  // namespace

Choices parse_choices(const Entry& entry, std::string_view value, Version nccl) {
    const auto words = entry.words(nccl);
    Choices choices;
    if (nccl < strict_choices) {
        choices.enabled.fill(read_choice_list(value, words, choices.mistake));
        return choices;
    }
    choices.enabled.fill({words.begin(), words.end()});
    bool first = !value.starts_with(';');
    for (const auto& clause : split(value, ";")) {
        const auto parts = split(clause, ":");
        const auto function = std::ranges::find_if(
            collectives, [&](auto name) { return parts.size() > 1 && upper(name) == upper(parts.front()); });
        if (function != collectives.end())
            choices.enabled.at(function - collectives.begin()) =
                read_choice_list(parts[1], words, choices.mistake);
        else if (parts.size() > 1)
            choices.mistake = fmt::format("\"{}\" is not one of {}", parts.front(),
                                          join({collectives.begin(), collectives.end()}, ", "));
        else if (first && !parts.empty())
            choices.enabled.fill(read_choice_list(parts.front(), words, choices.mistake));
        else
            choices.mistake = "only the first entry may lack a collective's name";
        if (!choices.mistake.empty()) break;
        first = false;
    }
    return choices;
}

void check_choices(Review& review, const Entry& entry, const std::string& value) {
    const Choices choices = parse_choices(entry, value, review.nccl);
    if (choices.mistake.empty()) return check_something_is_left(review, entry, choices);
    const auto corrected = corrected_choices(entry, value, review.nccl);
    const auto fix = review.set_or_unset(entry.name, corrected);
    if (review.nccl < strict_choices)
        review.warn(entry.name, choices.mistake + ", so NCCL skips it; from 2.24 that fails init", fix);
    else
        review.add(review.error_in_this_release(), entry.name,
                   choices.mistake + ", which fails init from NCCL 2.24", fix);
}

}  // namespace nccl_diag::env
