#include "store/saved.h"

// The reader checks each value's type itself.
#define RAPIDJSON_ASSERT(condition) static_cast<void>(0)

#include <fmt/core.h>
#include <rapidjson/document.h>
#include <rapidjson/error/en.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <set>
#include <utility>

#include "evidence/fields.h"

// A large step is hundreds of megabytes, which RapidJSON reads five times faster than the library that we use
// for all other JSON.
namespace nccl_diag {
namespace {

using SavedJson = rapidjson::Value;

constexpr std::size_t max_nesting_depth = 32;

[[gnu::always_inline]] inline std::string_view text_in(const SavedJson& json) {
    return {json.GetString(), json.GetStringLength()};
}

class SavedReader {
  public:
    template <class T>
    void read(const SavedJson& json, T& value) {
        if constexpr (std::is_same_v<T, Moment>) {
            read(json, value.seconds);
        } else if constexpr (std::is_enum_v<T>) {
            require(json.IsString(), "a string");
            const auto names = names_of(value);
            const auto found = std::find(names.begin(), names.end(), text_in(json));
            if (found == names.end())
                throw UnreadableEvidence(fmt::format("unknown value \"{}\"", text_in(json).substr(0, 80)));
            value = static_cast<T>(found - names.begin());
        } else if constexpr (std::is_same_v<T, Frames>) {
            read_frames(json, value);
        } else if constexpr (is_a<T, std::optional>) {
            if (!json.IsNull()) read(json, value.emplace());
        } else if constexpr (is_a<T, std::vector>) {
            require(json.IsArray(), "an array");
            value.reserve(std::min(json.Size(), 64U));
            for (const SavedJson& item : json.GetArray()) {
                read(item, value.emplace_back());
            }
        } else if constexpr (std::is_same_v<T, SharedVariables>) {
            read_variables(json, value);
        } else if constexpr (is_a<T, std::map>) {
            require(json.IsObject(), "an object");
            for (const auto& member : json.GetObject()) {
                read(member.value, value[std::string(text_in(member.name))]);
            }
        } else if constexpr (requires { std::tuple_size<T>::value; }) {
            require(json.IsArray() && json.Size() >= value.size(), "a longer array");
            for (unsigned index = 0; index < value.size(); ++index) {
                read(json[index], value[index]);
            }
        } else if constexpr (Record<T>) {
            require(json.IsObject(), "an object");
            fields(
                [&](std::string_view name, auto& field) {
                    if (const SavedJson* found = this->member(json, name)) this->read(*found, field);
                },
                value);
        } else if constexpr (std::is_same_v<T, std::string>) {
            require(json.IsString(), "a string");
            value = text_in(json);
        } else if constexpr (std::is_same_v<T, bool>) {
            require(json.IsBool(), "true or false");
            value = json.GetBool();
        } else {
            read_number(json, value);
        }
    }

    /// A field that this version does not know is skipped.
    void read_field(std::string_view name, const SavedJson& json, Evidence& evidence) {
        fields(
            [&](std::string_view known, auto& field) {
                if (known != name) return;
                field_ = known;
                this->read(json, field);
            },
            evidence);
    }

  private:
    [[gnu::always_inline]] const SavedJson* member(const SavedJson& object, std::string_view name) {
        for (const auto& one : object.GetObject()) {
            if (text_in(one.name) != name) continue;
            field_ = name;
            return &one.value;
        }
        return nullptr;
    }

    void require(bool holds, const char* what) const {
        if (!holds) throw UnreadableEvidence(fmt::format("\"{}\" must be {}", field_, what));
    }

    /// A cast would wrap a number round, and so turn one rank into another.
    template <class T>
    void read_number(const SavedJson& json, T& value) const {
        require(json.IsNumber(), "a number");
        const double number = json.GetDouble();
        bool fits = std::isfinite(number);
        if constexpr (std::is_integral_v<T>) {
            using Limits = std::numeric_limits<T>;
            fits = json.IsUint64()  ? std::in_range<T>(json.GetUint64())
                   : json.IsInt64() ? std::in_range<T>(json.GetInt64())
                                    : number >= static_cast<double>(Limits::min()) &&
                                          number < std::ldexp(1.0, Limits::digits);
        }
        if (!fits) throw UnreadableEvidence(fmt::format("the number {} is out of range", number));
        value = json.IsUint64()  ? static_cast<T>(json.GetUint64())
                : json.IsInt64() ? static_cast<T>(json.GetInt64())
                                 : static_cast<T>(number);
    }

    /// A rank mostly has the variables of the one before it.
    void read_variables(const SavedJson& json, SharedVariables& variables) {
        const auto is_same = [](const auto& member, const auto& variable) {
            return member.value.IsString() && text_in(member.name) == variable.first &&
                   text_in(member.value) == variable.second;
        };
        if (!json.IsObject() || !std::equal(json.MemberBegin(), json.MemberEnd(), last_variables_.begin(),
                                            last_variables_.end(), is_same))
            read(json, (last_variables_ = {}).edit());
        variables = last_variables_;
    }

    /// A list of frames is written out the first time, and later as its number.
    void read_frames(const SavedJson& json, Frames& frames) {
        if (!json.IsUint64()) {
            read(json, frames.edit());
            return lists_.push_back(frames);
        }
        if (json.GetUint64() >= lists_.size())
            throw UnreadableEvidence(fmt::format("no list of frames has the number {}", json.GetUint64()));
        frames = lists_[json.GetUint64()];
    }

    std::string_view field_;
    std::vector<Frames> lists_;
    SharedVariables last_variables_;
};

/// One value's document, which stops at a nesting that no saved step has.
class ShallowDocument : public rapidjson::Document {
  public:
    using GenericDocument::GenericDocument;

    // NOLINTBEGIN(readability-identifier-naming): RapidJSON's names.
    bool StartObject() { return deepen() && GenericDocument::StartObject(); }
    bool StartArray() { return deepen() && GenericDocument::StartArray(); }
    bool EndObject(unsigned count) { return --depth_, GenericDocument::EndObject(count); }
    bool EndArray(unsigned count) { return --depth_, GenericDocument::EndArray(count); }
    // NOLINTEND(readability-identifier-naming)

    bool is_too_deep() const { return depth_ > max_nesting_depth; }

  private:
    bool deepen() { return ++depth_ <= max_nesting_depth; }

    std::size_t depth_ = 0;
};

/// Takes a text apart one value at a time, so that only one task at a time is held as a document.
class SavedText {
  public:
    explicit SavedText(std::string text) : text_(std::move(text)), stream_(text_.data()) {
        if (text_.starts_with("\xef\xbb\xbf")) stream_.src_ += 3;
    }

    /// Skips `letter` if it comes next.
    bool skip(char letter) {
        SkipWhitespace(stream_);
        if (stream_.Peek() != letter) return false;
        if (letter != '\0') stream_.Take();
        return true;
    }

    void expect(char letter) {
        if (!skip(letter)) refuse(rapidjson::kParseErrorUnspecificSyntaxError);
    }

    /// Calls `take_item` for each item of an object or array that has been opened.
    void for_each_item(char closing, const std::function<void()>& take_item) {
        if (skip(closing)) return;
        do {
            take_item();
        } while (skip(','));
        expect(closing);
    }

    /// The value is valid only within `use`.
    void take_value(const std::function<void(const SavedJson&)>& use) {
        constexpr unsigned flags = rapidjson::kParseInsituFlag | rapidjson::kParseFullPrecisionFlag |
                                   rapidjson::kParseStopWhenDoneFlag;
        rapidjson::MemoryPoolAllocator<> pool(memory_.data(), memory_.size());
        ShallowDocument document(&pool);
        rapidjson::ParseResult result;
        const auto parse = [&](const auto& /*document*/) {
            return result = rapidjson::Reader().Parse<flags>(stream_, document);
        };
        document.Populate(parse);
        if (document.is_too_deep()) throw UnreadableEvidence("nested more than 32 deep");
        if (result.IsError()) refuse(result.Code());
        use(document);
    }

  private:
    [[noreturn]] void refuse(rapidjson::ParseErrorCode code) {
        throw UnreadableEvidence(
            fmt::format("parse error at byte {}: {}", stream_.Tell(),
                        stream_.Peek() == '\0' ? "unexpected end of input" : GetParseError_En(code)));
    }

    std::string text_;
    rapidjson::InsituStringStream stream_;
    std::vector<char> memory_ = std::vector<char>(1 << 17);
};

void check_format(const SavedJson& format) {
    if (format.IsInt() && format.GetInt() == saved_format) return;
    throw UnreadableEvidence(
        fmt::format("it has format {} and this version reads format {}; upgrade nccl-diag",
                    format.IsInt() ? std::to_string(format.GetInt()) : "unknown", saved_format));
}

}  // namespace

Evidence from_saved(std::string text) {
    SavedText saved(std::move(text));
    SavedReader reader;
    Evidence evidence;
    std::set<std::string> names;
    const auto take_member = [&] {
        std::string name;
        saved.take_value([&](const SavedJson& json) { reader.read(json, name); });
        saved.expect(':');
        names.insert(name);
        if (name == "format") return saved.take_value(check_format);
        if (name == "tasks" && saved.skip('['))
            return saved.for_each_item(']', [&] {
                saved.take_value(
                    [&](const SavedJson& json) { reader.read(json, evidence.tasks.emplace_back()); });
            });
        saved.take_value([&](const SavedJson& json) { reader.read_field(name, json, evidence); });
    };
    saved.skip('{') ? saved.for_each_item('}', take_member) : saved.take_value([](const SavedJson&) {});
    saved.expect('\0');
    if (!names.contains("format") || !names.contains("tasks"))
        throw UnreadableEvidence("it is JSON, but not a saved step");
    // In a step saved by 0.1.0, only the lag shows that it was large.
    if (!names.contains("large")) evidence.large = evidence.lag > 0;
    return evidence;
}

}  // namespace nccl_diag
