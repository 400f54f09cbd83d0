#include "util/secrets.h"

#include <algorithm>
#include <cctype>
#include <string_view>

namespace nccl_diag {
namespace {

constexpr std::string_view hidden = "***";
constexpr std::string_view blanks = " \t\n";
constexpr std::string_view breaks = " \t\n=:;,&?|'\"(){}[]";

bool is_letter(char letter) {
    return std::isalpha(static_cast<unsigned char>(letter)) != 0;
}

/// Names are matched by whole words, since "--tokenizer" and "--max-tokens" hold no secret.
bool names_a_secret(std::string_view name) {
    constexpr std::string_view endings[] = {"token",      "password",   "passwd",     "passphrase",
                                            "secret",     "apikey",     "accesskey",  "secretkey",
                                            "privatekey", "credential", "credentials"};
    constexpr std::string_view whole_words[] = {
        "key", "pass", "pwd", "pw", "auth", "authorization", "bearer", "cookie", "signature", "sig", "pat"};
    if (name.find('/') != std::string_view::npos) return false;
    std::string word;
    for (std::size_t at = 0; at <= name.size(); ++at) {
        if (at < name.size() && is_letter(name[at])) {
            word += static_cast<char>(std::tolower(name[at]));
            continue;
        }
        if (std::ranges::count(whole_words, word) != 0 ||
            std::ranges::any_of(endings, [&](std::string_view ending) { return word.ends_with(ending); }))
            return true;
        word.clear();
    }
    return false;
}

bool looks_like_a_secret(std::string_view word) {
    constexpr std::string_view starts[] = {"hf_",         "sk-",    "ghp_",   "gho_",      "ghs_",
                                           "github_pat_", "glpat-", "xoxb-",  "xoxp-",     "AKIA",
                                           "ASIA",        "AIza",   "nvapi-", "wandb_v1_", "eyJ"};
    // Weights & Biases' keys have 40 hexadecimal digits.
    if (word.size() == 40 && word.find_first_not_of("0123456789abcdef") == std::string_view::npos)
        return true;
    const bool mixed = word.find_first_of("0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ") != std::string_view::npos;
    return word.size() >= 20 && mixed && word.find('/') == std::string_view::npos &&
           std::ranges::any_of(starts, [&](std::string_view start) { return word.starts_with(start); });
}

/// Where the value at `at` ends: at its closing quote if it has one.
std::size_t end_of_value(const std::string& text, std::size_t at) {
    if (text[at] == '"' || text[at] == '\'')
        return std::min(text.find(text[at], at + 1), text.size() - 1) + 1;
    return std::min(text.find_first_of(blanks, at), text.size());
}

void hide_logins(std::string& text) {
    for (std::size_t at = 0; (at = text.find("://", at)) != std::string::npos;) {
        at += 3;
        const std::string_view rest = std::string_view(text).substr(at, text.find_first_of(blanks, at) - at);
        const std::string_view host = rest.substr(0, rest.find('/'));
        // A password may hold a slash, and may look like a port up to there.
        const bool has_password = host.find(':') != std::string::npos;
        const auto sign = (has_password && host.find('@') == std::string::npos ? rest : host).rfind('@');
        if (sign != std::string::npos && sign > 0) text.replace(at, sign, hidden);
    }
}

/// Whether the next word is its value even without '=': "--token", "Bearer", "WANDB_API_KEY".
bool takes_next_word(std::string_view word) {
    const bool variable =
        word.find('_') != std::string::npos &&
        word.find_first_not_of("ABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_") == std::string::npos;
    return word.starts_with('-') || word == "Bearer" || variable;
}

/// The text may hold a command, JSON or a URL.
void hide_within(std::string& text) {
    hide_logins(text);
    for (std::size_t at = 0; (at = text.find_first_not_of(breaks, at)) != std::string::npos;) {
        const std::size_t end = std::min(text.find_first_of(breaks, at), text.size());
        const std::string word = text.substr(at, end - at);
        if (looks_like_a_secret(word)) text.replace(at, word.size(), hidden);
        at = looks_like_a_secret(word) ? at + hidden.size() : end;
        if (!names_a_secret(word)) continue;
        const std::size_t gap = text.find_first_not_of("\"'", at), sign = text.find_first_not_of(" \t", gap);
        if (sign == std::string::npos) continue;
        const bool assigned = text[sign] == '=' || text[sign] == ':';
        if (!assigned && (sign == gap || !takes_next_word(word))) continue;
        std::size_t value = text.find_first_not_of(" \t", sign + (assigned ? 1 : 0));
        while (value != std::string::npos && text.compare(value, 2, "\\\n") == 0)
            value = text.find_first_not_of(" \t", value + 2);
        // YAML may put the value on an indented line of its own.
        if (value != std::string::npos && text[sign] == ':' && text.compare(value, 2, "\n ") == 0)
            value = text.find_first_not_of(blanks, value);
        if (value != std::string::npos && !(text[sign] == ':' && sign == end) &&
            text.compare(value, 7, "Bearer ") == 0)
            continue;
        if (value == std::string::npos || text[value] == '\n' ||
            (!assigned && text.compare(value, 2, "--") == 0))
            continue;
        // All of a header's value is secret.
        const bool to_the_end = text[sign] == ':' && sign == end;
        text.replace(value, (to_the_end ? text.size() : end_of_value(text, value)) - value, hidden);
        at = value + hidden.size();
    }
}

}  // namespace

std::string without_secrets(std::string line) {
    hide_within(line);
    return line;
}

}  // namespace nccl_diag
