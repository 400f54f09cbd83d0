#include "store/saved.h"

#include <fmt/core.h>
#include <rapidjson/document.h>
#include <rapidjson/error/en.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

#include "evidence/fields.h"

// A large step is hundreds of megabytes, which RapidJSON reads five times faster than the library that we use
// for all other JSON.
namespace nccl_diag {
namespace {

using SavedJson = rapidjson::Value;

constexpr std::size_t max_nesting_depth = 32;

std::string_view text_in(const SavedJson& json) {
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
            if (last_variables_json_ == nullptr || *last_variables_json_ != json)
                read(json, (last_variables_ = {}).edit());
            last_variables_json_ = &json;
            value = last_variables_;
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

  private:
    const SavedJson* member(const SavedJson& object, std::string_view name) {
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
    const SavedJson* last_variables_json_ = nullptr;
    SharedVariables last_variables_;
};

/// Builds the document, and stops at a nesting that no saved step has.
class ShallowDocument : public rapidjson::Document {
  public:
    // NOLINTBEGIN(readability-identifier-naming): RapidJSON's names.
    bool StartObject() { return ++depth_ <= max_nesting_depth && GenericDocument::StartObject(); }
    bool StartArray() { return ++depth_ <= max_nesting_depth && GenericDocument::StartArray(); }
    bool EndObject(unsigned count) { return --depth_, GenericDocument::EndObject(count); }
    bool EndArray(unsigned count) { return --depth_, GenericDocument::EndArray(count); }
    // NOLINTEND(readability-identifier-naming)

    /// The strings stay in `text`, which is changed.
    void parse(std::string& text) {
        constexpr std::string_view byte_order_mark = "\xef\xbb\xbf";
        constexpr unsigned flags = rapidjson::kParseInsituFlag | rapidjson::kParseFullPrecisionFlag;
        rapidjson::InsituStringStream stream(
            text.data() + (text.starts_with(byte_order_mark) ? byte_order_mark.size() : 0));
        rapidjson::ParseResult result;
        const auto run = [&](const GenericDocument& /*this*/) {
            return result = rapidjson::Reader().Parse<flags>(stream, *this);
        };
        Populate(run);
        if (depth_ > max_nesting_depth) throw UnreadableEvidence("nested more than 32 deep");
        if (result.IsError())
            throw UnreadableEvidence(
                fmt::format("parse error at byte {}: {}", result.Offset(), GetParseError_En(result.Code())));
    }

  private:
    std::size_t depth_ = 0;
};

}  // namespace

Evidence from_saved(std::string text) {
    ShallowDocument json;
    json.parse(text);
    if (!json.IsObject() || !json.HasMember("format") || !json.HasMember("tasks"))
        throw UnreadableEvidence("it is JSON, but not a saved step");
    if (const SavedJson& format = json["format"]; !format.IsInt() || format.GetInt() != saved_format) {
        throw UnreadableEvidence(
            fmt::format("it has format {} and this version reads format {}; upgrade nccl-diag",
                        format.IsInt() ? std::to_string(format.GetInt()) : "unknown", saved_format));
    }
    Evidence evidence;
    SavedReader().read(json, evidence);
    // In a step saved by 0.1.0, only the lag shows that it was large.
    if (!json.HasMember("large")) evidence.large = evidence.lag > 0;
    return evidence;
}

}  // namespace nccl_diag
