#include "store/saved_command.h"

#include <algorithm>
#include <cctype>

#include "evidence/run_facts.h"
#include "util/transform.h"

namespace nccl_diag {
namespace {

constexpr std::size_t digest_digits = 8;
constexpr std::size_t max_option_length = 64;

bool is_ascii_letter(char letter) {
    return (letter >= 'a' && letter <= 'z') || (letter >= 'A' && letter <= 'Z');
}

bool consists_of_letters_and(std::string_view text, std::string_view others) {
    return std::ranges::all_of(
        text, [&](char letter) { return is_ascii_letter(letter) || others.find(letter) != others.npos; });
}

/// "--lr=" of "--lr=3", "-p" of "-pX", all of "--lr", and nothing of a word that is no option.
std::string_view option_part(std::string_view word) {
    if (word.size() >= 2 && word[0] == '-' && is_ascii_letter(word[1])) return word.substr(0, 2);
    const std::string_view name = word.substr(0, word.find('='));
    const bool is_long = name.size() > 2 && name.size() <= max_option_length && name.starts_with("--") &&
                         is_ascii_letter(name[2]) && consists_of_letters_and(name, "0123456789-_.");
    return is_long ? word.substr(0, name.size() + 1) : "";
}

/// Only the program knows whether "-x" in "--one -x" is an option or the value of "--one". Such a word counts
/// as an option only if it is a single letter, or plain words that have a value of their own.
bool is_clearly_an_option(const std::vector<std::string>& words, std::size_t at) {
    const std::string_view word = words[at], name = option_part(word);
    if (!name.starts_with("--")) return name == word;
    const bool has_value = name.ends_with('=') || (at + 1 < words.size() && !words[at + 1].starts_with('-'));
    return has_value && std::islower(name[2]) != 0 && consists_of_letters_and(name, "-_.=");
}

/// Under `srun --multi-prog`, or when a whole command was quoted by mistake, the first word is no path.
bool is_plain_program(const std::string& word) {
    return word.find_first_of(" \t\n=") == std::string::npos;
}

/// The part of a saved word that is known, and whether a hidden value follows it.
struct KnownPart {
    std::string_view text;
    bool value_follows = false;
};

KnownPart known_part(std::string_view word) {
    if (const auto at = word.find(unknown_value); at != word.npos) return {word.substr(0, at), true};
    const std::size_t at = word.size() - std::min(word.size(), digest_digits + 2);
    const bool has_digest = word.size() >= digest_digits + 2 && word[at] == '<' && word.back() == '>' &&
                            word.find_first_not_of("0123456789abcdef", at + 1) == word.size() - 1;
    return {has_digest ? word.substr(0, at) : word, has_digest};
}

bool may_be_the_same(KnownPart one, KnownPart other) {
    return one.text == other.text || (one.value_follows && other.text.starts_with(one.text)) ||
           (other.value_follows && one.text.starts_with(other.text));
}

}  // namespace

std::vector<std::string> without_values(const std::vector<std::string>& words, const std::string& step,
                                        const DigestFunction& digest, const ScriptTest& is_script) {
    std::vector<std::string> saved;
    bool has_script = !is_script;
    bool options_ended = false;
    for (std::size_t at = 0; at < words.size(); ++at) {
        const std::string& word = words[at];
        const std::string before = at == 0 ? "" : words[at - 1];
        const bool may_be_its_value = before.starts_with('-') && before.find('=') == std::string::npos;
        const bool is_option = !options_ended && (!may_be_its_value || is_clearly_an_option(words, at));
        const std::string name(is_option ? option_part(word) : "");
        const bool script = !has_script && !word.starts_with('-') && is_script(word);
        has_script |= script && at > 0;
        options_ended |= word == "--";
        if (script || word == "--" || (at == 0 && is_plain_program(word)) ||
            (!name.empty() && name == word)) {
            saved.push_back(word);
        } else if (!digest || word.find(unknown_value) != std::string::npos) {
            saved.push_back(name + std::string(unknown_value));
        } else {
            // The option is part of the digest, or a password would be seen to equal a value that is known.
            const std::string text = std::string(option_part(before)) + ' ' + without_job_id(word, step);
            saved.push_back(name + '<' + digest(text).substr(0, digest_digits) + '>');
        }
    }
    return saved;
}

void hide_plain_values(Evidence& evidence, const DigestFunction& digest) {
    Launch& launch = evidence.launch;
    if (launch.digest_key) return;
    launch.digest_key = "";
    launch.command = without_values(launch.command, evidence.step, digest);
    if (launch.edits.value_or("").empty()) return;
    launch.edits = digest ? digest(*launch.edits) : std::string(unknown_value);
}

std::string command_text(const std::vector<std::string>& words) {
    std::string text;
    for (const std::string& word : words) {
        if (&word != words.data()) text += ' ';
        const KnownPart known = known_part(word);
        const bool plain =
            !word.empty() && known.text.find_first_of(" \t\n'\"\\$`!&|;<>()*?[]{}#~") == std::string::npos;
        text += plain ? word : '\'' + with_replaced(word, '\'', "'\\''") + '\'';
    }
    return text;
}

bool hides_values(const std::vector<std::string>& words) {
    return std::ranges::any_of(words, [](const std::string& word) { return known_part(word).value_follows; });
}

CommandMatch compare_commands(const Evidence& one, const Evidence& other) {
    if (one.launch.command.size() != other.launch.command.size()) return CommandMatch::different;
    const bool same_key = one.launch.digest_key == other.launch.digest_key;
    CommandMatch match = CommandMatch::same;
    for (std::size_t at = 0; at < one.launch.command.size(); ++at) {
        const std::string first = without_job_id(one.launch.command[at], one.step);
        const std::string second = without_job_id(other.launch.command[at], other.step);
        const KnownPart left = known_part(first), right = known_part(second);
        if (!may_be_the_same(left, right)) return CommandMatch::different;
        if (!left.value_follows && !right.value_follows) continue;
        const bool both_digests =
            left.value_follows && right.value_follows && (first + second).find(unknown_value) == first.npos;
        if (!same_key || !both_digests) {
            match = CommandMatch::unknown;
        } else if (first != second) {
            return CommandMatch::different;
        }
    }
    return match;
}

}  // namespace nccl_diag
