#include "present/document.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

namespace nccl_diag {
namespace {

constexpr std::size_t max_nesting_depth = 32;
constexpr double max_integer_size = 9e18;

std::string json_string(const std::string& text) {
    return nlohmann::json(text).dump(-1, ' ', true, nlohmann::json::error_handler_t::replace);
}

}  // namespace

/// Receives the parser's events.
struct Document::Builder {
    std::vector<Document> open{Document::list()};

    bool put(Document value) {
        open.back().items_.push_back(std::move(value));
        return true;
    }
    bool begin(Document container) {
        open.push_back(std::move(container));
        return open.size() <= max_nesting_depth + 1;
    }
    bool null() { return put({}); }
    bool boolean(bool value) { return put(value); }
    bool number_integer(std::int64_t value) { return put(value); }
    bool number_unsigned(std::uint64_t value) { return put(value); }
    bool number_float(double value, const std::string& /*text*/) { return put(value); }
    bool string(std::string& value) { return put(std::move(value)); }
    static bool binary(nlohmann::json::binary_t& /*value*/) { return false; }
    bool start_object(std::size_t /*size*/) { return begin(object()); }
    bool start_array(std::size_t /*size*/) { return begin(list()); }
    bool key(std::string& name) {
        open.back().keys_.push_back(std::move(name));
        return true;
    }
    bool end_object() { return end_array(); }
    bool end_array() {
        Document whole = std::move(open.back());
        open.pop_back();
        return put(std::move(whole));
    }
    static bool parse_error(std::size_t /*at*/, const std::string& /*token*/,
                            const std::exception& /*error*/) {
        return false;
    }
};

Document::Document() = default;
Document::Document(bool value) : kind_(Kind::boolean), number_(value ? 1 : 0) {}
Document::Document(double value) : kind_(Kind::number), number_(value) {}
Document::Document(std::string value) : kind_(Kind::text), text_(std::move(value)) {}
Document::Document(const char* value) : Document(std::string(value)) {}
Document::Document(const std::vector<std::string>& values)
    : kind_(Kind::list), items_(values.begin(), values.end()) {}
Document::Document(const Document& other) = default;
Document::Document(Document&& other) noexcept = default;
Document& Document::operator=(const Document& other) = default;
Document& Document::operator=(Document&& other) noexcept = default;
Document::~Document() = default;

Document Document::list() {
    return std::vector<std::string>{};
}

Document Document::object(std::initializer_list<std::pair<const char*, Document>> members) {
    Document made;
    made.kind_ = Kind::object;
    for (const auto& [key, value] : members)
        made.add(key, value);
    return made;
}

std::optional<Document> Document::parse(std::string_view json) {
    Builder builder;
    if (!nlohmann::json::sax_parse(json, &builder)) return std::nullopt;
    return std::move(builder.open.front().items_.front());
}

Document& Document::add(std::string key, Document value) {
    keys_.push_back(std::move(key));
    return push(std::move(value));
}

Document& Document::push(Document value) {
    items_.push_back(std::move(value));
    return *this;
}

long long Document::integer() const {
    return std::llround(std::clamp(number_, -max_integer_size, max_integer_size));
}

const Document& Document::operator[](std::string_view key) const {
    static const Document missing;
    const auto found = std::find(keys_.begin(), keys_.end(), key);
    return found == keys_.end() ? missing : items_[found - keys_.begin()];
}

void Document::write(std::string& out) const {
    if (kind_ == Kind::null) out += "null";
    if (kind_ == Kind::boolean) out += number_ != 0 ? "true" : "false";
    if (kind_ == Kind::number) out += std::isfinite(number_) ? fmt::format("{}", number_) : "null";
    if (kind_ == Kind::text) out += json_string(text_);
    if (kind_ != Kind::list && kind_ != Kind::object) return;
    out += kind_ == Kind::list ? '[' : '{';
    for (std::size_t index = 0; index < items_.size(); ++index) {
        if (index > 0) out += ", ";
        if (kind_ == Kind::object) out += json_string(keys_[index]) + ": ";
        items_[index].write(out);
    }
    out += kind_ == Kind::list ? ']' : '}';
}

std::string Document::json() const {
    std::string out;
    write(out);
    return out + '\n';
}

}  // namespace nccl_diag
