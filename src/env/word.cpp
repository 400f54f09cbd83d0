#include "env/word.h"

#include "env/spelling.h"

namespace nccl_diag::env {

Word piece_of_computed(std::string text) {
    const bool computed = has_any(text, {"$", "`"}) || text.starts_with('~');
    return {std::move(text), computed};
}

std::size_t expansion_length(std::string_view text) {
    if (text.size() < 2 || !starts_with_any(text, {"$", "`"})) return 0;
    if (text[0] == '`') return std::min(text.find('`', 1), text.size() - 1) + 1;
    std::size_t length = 2;
    if (text[1] == '(' || text[1] == '{') {
        const char close = text[1] == '(' ? ')' : '}';
        for (int depth = 1; depth > 0 && length < text.size(); ++length)
            depth += text[length] == text[1] ? 1 : text[length] == close ? -1 : 0;
    } else if (is_variable_name(text.substr(1, 1))) {
        while (length < text.size() && (is_digit(text[length]) || is_variable_name(text.substr(length, 1))))
            ++length;
    }
    return length;
}

std::size_t find_outside_expansions(std::string_view text, std::string_view letters) {
    for (std::size_t at = 0; at < text.size();
         at += std::max<std::size_t>(expansion_length(text.substr(at)), 1)) {
        if (letters.find(text[at]) != std::string_view::npos) return at;
    }
    return std::string_view::npos;
}

std::string assigned_name(const Word& word) {
    const auto equals = word.text.find('=');
    if (equals == std::string::npos) return "";
    std::string name = word.text.substr(0, equals);
    if (name.ends_with('+')) name.pop_back();
    return is_variable_name(name) ? name : "";
}

std::string program_of(const Word& word) {
    std::string_view text = word.text;
    for (std::size_t slash = 0; (slash = find_outside_expansions(text, "/")) != std::string_view::npos;)
        text.remove_prefix(slash + 1);
    return std::string(text);
}

bool is_opaque(const Word& word) {
    return word.computed && !word.text.starts_with('-') && assigned_name(word).empty() &&
           has_any(program_of(word), {"$", "`"});
}

}  // namespace nccl_diag::env
