#include "report/line_forms.h"

#include "util/strings.h"

namespace nccl_diag {
namespace {

constexpr std::size_t max_logged_line_length = 1000;
/// printable() leaves none in a line.
constexpr char word_mark = '\n';

bool is_word_letter(char letter) {
    return (letter >= 'a' && letter <= 'z') || (letter >= 'A' && letter <= 'Z') ||
           (letter >= '0' && letter <= '9') || letter == '_' || letter == '-' || letter == '.';
}

}  // namespace

std::string LineForms::encode(std::string_view line, std::string_view host) {
    const std::string text = printable(line.substr(0, max_logged_line_length));
    std::string shape;
    std::vector<std::string_view> words;
    for (const char *at = text.c_str(), *end = at + text.size(); at != end;) {
        const char* start = at;
        bool has_digit = false;
        for (; at != end && is_word_letter(*at); ++at) {
            has_digit = has_digit || (*at >= '0' && *at <= '9');
        }
        if (at == start) {
            shape += *at++;
        } else if (const std::string_view word(start, at); has_digit || word == host) {
            shape += word_mark;
            words.push_back(word);
        } else {
            shape += word;
        }
    }
    const auto [entry, fresh] = index_.try_emplace(shape, forms_.size());
    if (fresh) {
        Form& form = forms_.emplace_back(Form{{""}, {words.begin(), words.end()}});
        for (const char letter : shape) {
            if (letter == word_mark) {
                form.fixed.emplace_back();
            } else {
                form.fixed.back() += letter;
            }
        }
    }
    std::string encoded = std::to_string(entry->second);
    for (std::size_t i = 0; i < words.size(); ++i) {
        encoded += ' ';
        if (words[i] != forms_[entry->second].words[i]) encoded += words[i];
    }
    return encoded.erase(encoded.find_last_not_of(' ') + 1);
}

}  // namespace nccl_diag
