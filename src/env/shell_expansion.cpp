#include "env/shell.h"
#include "env/spelling.h"
#include "util/transform.h"

namespace nccl_diag::env {
namespace {

/// A few lines of A=$A$A would otherwise fill memory. Past either limit an expansion is left as written.
constexpr std::size_t max_expansion_length = 16 << 10;
constexpr std::size_t max_bytes_expanded = 2 << 20;
constexpr int max_default_depth = 8;

/// A computed value is worth expanding if part of it is known, as in LAUNCHER="torchrun --node_rank $RANK".
bool has_known_part(const Word& value) {
    return !value.computed || expansion_length(value.text) < value.text.size();
}

/// What $NAME gives, which of an array is the first element.
std::optional<Word> scalar_of(const std::optional<Word>& value) {
    if (!value || !value->elements) return value;
    return value->elements->empty() ? Word{} : piece_of_computed(value->elements->front());
}

/// What $@ or ${NAME[@]} gives, with the elements apart, or else $* or ${NAME[*]}.
std::optional<Word> list_of(const std::optional<Word>& value, bool apart) {
    if (!value || !value->elements) return value;
    Word list = piece_of_computed(join(*value->elements, " "));
    if (apart) list.elements = value->elements;
    return list;
}

}  // namespace

/// Collects the words that one word of the script expands to.
class ShellReader::Fields {
  public:
    explicit Fields(bool splits) : splits_(splits) {}

    Word& current() {
        if (!open_) words_.emplace_back();
        open_ = true;
        return words_.back();
    }
    std::size_t length() const { return open_ ? words_.back().text.size() : 0; }

    void add(const Word& piece) {
        current().text += piece.text;
        current().computed |= piece.computed;
    }

    void add_value(const Word& value, bool quoted) {
        if (!splits_ || (quoted && !value.elements)) return add(value);
        if (!quoted) return add_split(value);
        for (const std::string& element : *value.elements) {
            if (&element != value.elements->data()) open_ = false;
            add(piece_of_computed(element));
        }
    }

    std::vector<Word> finish() {
        if (!splits_) current();
        return std::move(words_);
    }

  private:
    void add_split(const Word& value) {
        for (std::string_view text = value.text; !text.empty();) {
            const auto blank =
                value.computed ? find_outside_expansions(text, " \t\n") : text.find_first_of(" \t\n");
            const std::string piece(text.substr(0, blank));
            if (!piece.empty()) add(value.computed ? piece_of_computed(piece) : Word{piece});
            if (blank == std::string_view::npos) return;
            open_ = false;
            text.remove_prefix(blank + 1);
        }
    }

    bool splits_;
    bool open_ = false;  ///< More text belongs to the last word.
    std::vector<Word> words_;
};

std::vector<Word> ShellReader::read_fields(bool splits) {
    Fields fields(splits);
    if (starts_with_any(rest_, {"<(", ">("})) {
        take();
        fields.add({"$" + std::string(take_substitution()), true});
    }
    while (!rest_.empty() && !at(" \t\n;&|()<>")) {
        if (rest_.starts_with("$'")) {
            take();
            read_quoted(fields, true);
        } else if (at("'\"")) {
            read_quoted(fields, at("\""));
        } else if (at("$`")) {
            read_expansion(fields, false);
        } else if (const char letter = take(); letter == '\\' && !rest_.empty()) {
            if (const char next = take(); next != '\n') fields.current().text += next;
        } else if (letter == '~' && (fields.length() == 0 || fields.current().text.ends_with('='))) {
            const auto home = at("/") ? lookup_("HOME") : std::nullopt;
            fields.add(home && !home->computed ? *home : Word{"~", true});
        } else {
            fields.current().text += letter;
            if (letter == '=' && at("(")) read_array(fields.current());
        }
    }
    return fields.finish();
}

void ShellReader::read_array(Word& word) {
    std::vector<Word> elements;
    word.text += take_commands(&elements);
    word.computed = true;
    word.elements = transformed(elements, &Word::text);
}

void ShellReader::read_quoted(Fields& fields, bool escapes) {
    const int opened = line_;
    const char quote = take();
    if (rest_.starts_with(quote)) fields.current();
    while (!rest_.starts_with(quote)) {
        if (rest_.empty()) refuse_unclosed(quote, opened);
        if (quote == '"' && at("$`")) {
            read_expansion(fields, true);
        } else if (const char letter = take();
                   escapes && letter == '\\' && at(quote == '"' ? "\"\\$`\n" : "'\\")) {
            if (const char next = take(); next != '\n') fields.current().text += next;
        } else {
            fields.current().text += letter;
        }
    }
    take();
}

std::string_view ShellReader::take_substitution() {
    const int line = line_;
    const auto text = at("`") ? take_bracketed('`', '`') : take_commands();
    if (command_ != nullptr) command_->substitutions.push_back({text.substr(1, text.size() - 2), line});
    return text;
}

std::optional<Word> ShellReader::value_in_braces(std::string_view inside) {
    const std::string name(inside.substr(0, inside.find_first_of(":-=?[")));
    const auto tail = inside.substr(name.size());
    if (tail == "[@]" || tail == "[*]") return list_of(lookup_(name), tail == "[@]");
    if (!is_variable_name(name) && !is_one_of(name, {"@", "*"}) && !(name.size() == 1 && is_digit(name[0])))
        return std::nullopt;
    auto value = is_one_of(name, {"@", "*"}) ? list_of(lookup_("@"), name == "@") : scalar_of(lookup_(name));
    if (tail.empty() || starts_with_any(tail, {":?", "?"})) return value;
    if (!starts_with_any(tail, {":-", "-", ":=", "="})) return std::nullopt;
    const bool colon = tail.starts_with(':');
    if (value && (value->computed || !value->text.empty() || !colon)) return value;
    if (nesting_ >= max_default_depth) return std::nullopt;
    Word fallback = expanded(tail.substr(colon ? 2 : 1));
    if (!fallback.computed) fallback.text = unquoted(fallback.text);
    if (tail[colon ? 1 : 0] == '=' && command_ != nullptr)
        command_->defaults.push_back({name + "=" + fallback.text, fallback.computed});
    if (fallback.computed && has_any(fallback.text, {"\"", "'"})) return std::nullopt;
    return fallback;
}

void ShellReader::read_expansion(Fields& fields, bool quoted) {
    const auto start = rest_;
    std::optional<Word> value;
    if (at("$")) take();
    if (start.starts_with("$((")) {
        take_bracketed('(', ')');
    } else if (starts_with_any(start, {"`", "$("})) {
        take_substitution();
    } else if (at("{")) {
        const auto braces = take_bracketed('{', '}');
        value = value_in_braces(braces.substr(1, braces.size() - 2));
    } else if (at("0123456789@*#?!$-")) {
        value = value_in_braces(std::string(1, take()));
    } else {
        std::string name;
        while (at("0123456789") || (!rest_.empty() && is_variable_name(rest_.substr(0, 1))))
            name += take();
        if (!name.empty()) value = scalar_of(lookup_(name));
    }
    if (value && has_known_part(*value) && fields.length() + value->text.size() <= max_expansion_length &&
        bytes_expanded_ < max_bytes_expanded) {
        bytes_expanded_ += value->text.size();
        fields.add_value(*value, quoted);
    } else {
        fields.add({std::string(start.substr(0, start.size() - rest_.size())), true});
    }
}

Word ShellReader::expanded(std::string_view text) const {
    ShellReader reader(text, line_, lookup_);
    reader.nesting_ = nesting_ + 1;
    Fields fields(false);
    try {
        while (!reader.rest_.empty()) {
            if (reader.at("$`")) {
                reader.read_expansion(fields, true);
            } else {
                // A backslash before a line's end is kept, so that the lines keep their numbers.
                const char letter = reader.take();
                fields.current().text += letter == '\\' && reader.at("\\$`") ? reader.take() : letter;
            }
        }
    } catch (const UnclosedQuote&) {
        return {std::string(text), true};
    }
    return fields.finish().front();
}

}  // namespace nccl_diag::env
