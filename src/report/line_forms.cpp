#include "report/line_forms.h"

#include "report/name_shapes.h"
#include "util/strings.h"

namespace nccl_diag {
namespace {

constexpr std::size_t max_logged_line_length = 1000;
/// Stands for a word that varies. It cannot occur in the line itself, since printable() replaces it.
constexpr char word_mark = '\n';

}  // namespace

std::string LineForms::encode(std::string_view line, std::string_view host) {
    const std::string text = printable(line.substr(0, max_logged_line_length));
    std::string shape;
    std::vector<std::string_view> words;
    for (std::string_view rest = text; !rest.empty();) {
        const std::string_view word(
            rest.begin(), std::max(std::ranges::find_if_not(rest, shapes::is_name_letter), rest.begin() + 1));
        const bool varies = std::ranges::any_of(word, is_digit) || word == host;
        if (varies) words.push_back(word);
        shape += varies ? std::string_view(&word_mark, 1) : word;
        rest.remove_prefix(word.size());
    }
    const auto [entry, fresh] = index_.try_emplace(shape, forms_.size());
    if (fresh) forms_.push_back({split_fields(shape, word_mark), {words.begin(), words.end()}});
    std::string encoded = std::to_string(entry->second);
    for (std::size_t i = 0; i < words.size(); ++i) {
        encoded += ' ';
        if (words[i] != forms_[entry->second].words[i]) encoded += words[i];
    }
    return encoded.erase(encoded.find_last_not_of(' ') + 1);
}

}  // namespace nccl_diag
