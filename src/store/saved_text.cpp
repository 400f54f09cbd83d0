#include "store/saved_text.h"

#include <fmt/core.h>
#include <rapidjson/error/en.h>
#include <rapidjson/reader.h>

#include <utility>

#include "store/saved.h"

// A large step is hundreds of megabytes, which RapidJSON reads several times faster than the library that we
// use for all other JSON.
namespace nccl_diag {
namespace {

constexpr std::size_t max_nesting_depth = 32;

class ValueBuilder {
  public:
    using Kind = SavedValue::Kind;

    explicit ValueBuilder(std::vector<SavedValue>& values) : values_(values) {}

    // NOLINTBEGIN(readability-identifier-naming): RapidJSON's names.
    bool Null() { return add(Kind::null); }
    bool Bool(bool value) { return add(Kind::boolean, value); }
    bool Int(int value) { return Int64(value); }
    bool Uint(unsigned value) { return Uint64(value); }
    bool Int64(std::int64_t value) {
        return add(value < 0 ? Kind::negative : Kind::natural, value, static_cast<double>(value));
    }
    bool Uint64(std::uint64_t value) { return add(Kind::natural, value, static_cast<double>(value)); }
    bool Double(double value) { return add(Kind::real, 0, value); }
    bool String(const char* text, unsigned length, bool /*copy*/) {
        return add(Kind::string, 0, 0, {text, length});
    }
    bool RawNumber(const char* text, unsigned length, bool copy) { return String(text, length, copy); }
    bool Key(const char* text, unsigned length, bool /*copy*/) {
        name_ = {text, length};
        return true;
    }
    bool StartObject() { return open(Kind::object); }
    bool StartArray() { return open(Kind::array); }
    bool EndObject(unsigned /*count*/) { return close(); }
    bool EndArray(unsigned /*count*/) { return close(); }
    // NOLINTEND(readability-identifier-naming)

  private:
    bool add(Kind kind, std::uint64_t bits = 0, double real = 0, std::string_view text = {}) {
        values_.push_back({kind, 1, name_, text, bits, real});
        return true;
    }

    bool open(Kind kind) {
        if (open_.size() == max_nesting_depth) throw UnreadableEvidence("nested more than 32 deep");
        open_.push_back(values_.size());
        return add(kind);
    }

    bool close() {
        values_[open_.back()].extent = static_cast<std::uint32_t>(values_.size() - open_.back());
        open_.pop_back();
        return true;
    }

    std::vector<SavedValue>& values_;
    std::vector<std::size_t> open_;
    std::string_view name_;
};

}  // namespace

SavedText::SavedText(std::string text) : text_(std::move(text)) {
    constexpr std::string_view byte_order_mark = "\xef\xbb\xbf";
    if (text_.starts_with(byte_order_mark)) at_ = byte_order_mark.size();
}

bool SavedText::skip(char letter) {
    at_ = std::min(text_.find_first_not_of(" \t\r\n", at_), text_.size());
    if (text_[at_] != letter) return false;
    if (at_ < text_.size()) ++at_;
    return true;
}

void SavedText::expect(char letter) {
    if (!skip(letter)) refuse("unexpected character");
}

void SavedText::for_each_item(char closing, const std::function<void()>& take_item) {
    if (skip(closing)) return;
    do {
        take_item();
    } while (skip(','));
    expect(closing);
}

const SavedValue& SavedText::take_value() {
    constexpr unsigned flags =
        rapidjson::kParseInsituFlag | rapidjson::kParseFullPrecisionFlag | rapidjson::kParseStopWhenDoneFlag;
    values_.clear();
    ValueBuilder builder(values_);
    rapidjson::InsituStringStream stream(text_.data() + at_);
    const rapidjson::ParseResult result = rapidjson::Reader().Parse<flags>(stream, builder);
    at_ += result.IsError() ? result.Offset() : stream.Tell();
    if (result.IsError()) refuse(GetParseError_En(result.Code()));
    return values_.front();
}

void SavedText::refuse(const char* problem) const {
    throw UnreadableEvidence(fmt::format("parse error at byte {}: {}", at_,
                                         at_ >= text_.size() ? "unexpected end of input" : problem));
}

}  // namespace nccl_diag
