#include "store/saved.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <set>
#include <utility>

#include "evidence/fields.h"
#include "store/saved_text.h"

namespace nccl_diag {
namespace {

class SavedReader {
  public:
    using Kind = SavedValue::Kind;

    template <class T>
    void read(const SavedValue& json, T& value) {
        if constexpr (std::is_same_v<T, Moment>) {
            read(json, value.seconds);
        } else if constexpr (std::is_enum_v<T>) {
            require(json, Kind::string, "a string");
            const auto names = names_of(value);
            const auto found = std::find(names.begin(), names.end(), json.text);
            if (found == names.end())
                throw UnreadableEvidence(fmt::format("unknown value \"{}\"", json.text.substr(0, 80)));
            value = static_cast<T>(found - names.begin());
        } else if constexpr (std::is_same_v<T, Frames>) {
            read_frames(json, value);
        } else if constexpr (std::is_same_v<T, SharedVariables>) {
            read_variables(json, value);
        } else if constexpr (is_a<T, std::optional>) {
            if (json.kind != Kind::null) read(json, value.emplace());
        } else if constexpr (is_a<T, std::vector>) {
            require(json, Kind::array, "an array");
            value.reserve(std::min<std::size_t>(count_in(json), 64));
            for (const SavedValue& item : json) {
                read(item, value.emplace_back());
            }
        } else if constexpr (is_a<T, std::map>) {
            require(json, Kind::object, "an object");
            for (const SavedValue& member : json) {
                read(member, value[std::string(member.name)]);
            }
        } else if constexpr (requires { std::tuple_size<T>::value; }) {
            std::vector<typename T::value_type> items;
            read(json, items);
            items.resize(value.size());
            std::ranges::copy(items, value.begin());
        } else if constexpr (Record<T>) {
            read_record(json, value);
        } else if constexpr (std::is_same_v<T, std::string>) {
            require(json, Kind::string, "a string");
            value = json.text;
        } else if constexpr (std::is_same_v<T, bool>) {
            require(json, Kind::boolean, "true or false");
            value = json.bits != 0;
        } else {
            read_number(json, value);
        }
    }

    /// A field that this version does not know is skipped.
    template <class T>
    void read_field(std::string_view name, const SavedValue& json, T& record) {
        fields(
            [&](const auto& known, auto& field) {
                if (name != std::string_view(known, sizeof known - 1)) return;
                field_ = name;
                this->read(json, field);
            },
            record);
    }

  private:
    /// Fields are read in the order in which they are written, since that numbers the lists of frames. Only
    /// in a file that was edited need they be searched for.
    template <class T>
    void read_record(const SavedValue& json, T& record) {
        require(json, Kind::object, "an object");
        auto next = json.begin();
        const auto is_next = [&](const auto& name) {
            return next != json.end() && (*next).name == std::string_view(name, sizeof name - 1);
        };
        fields(
            [&](const auto& name, const auto& /*field*/) {
                if (is_next(name)) ++next;
            },
            record);
        const bool in_order = std::exchange(next, json.begin()) == json.end();
        fields(
            [&](const auto& name, auto& field) {
                if (!in_order) {
                    for (next = json.begin(); next != json.end() && !is_next(name); ++next) {
                    }
                }
                if (!is_next(name)) return;
                field_ = (*next).name;
                this->read(*next, field);
                ++next;
            },
            record);
    }

    static std::size_t count_in(const SavedValue& json) {
        std::size_t count = 0;
        for (auto item = json.begin(); item != json.end(); ++item) {
            ++count;
        }
        return count;
    }

    void require(const SavedValue& json, Kind kind, const char* what) const {
        if (json.kind != kind) throw UnreadableEvidence(fmt::format("\"{}\" must be {}", field_, what));
    }

    /// A cast would wrap a number round, and so turn one rank into another.
    template <class T>
    void read_number(const SavedValue& json, T& value) const {
        if (json.kind != Kind::natural && json.kind != Kind::negative) require(json, Kind::real, "a number");
        bool fits = std::isfinite(json.real);
        if constexpr (std::is_integral_v<T>) {
            using Limits = std::numeric_limits<T>;
            fits = json.kind == Kind::natural    ? std::in_range<T>(json.bits)
                   : json.kind == Kind::negative ? std::in_range<T>(static_cast<std::int64_t>(json.bits))
                                                 : json.real >= static_cast<double>(Limits::min()) &&
                                                       json.real < std::ldexp(1.0, Limits::digits);
        }
        if (!fits) throw UnreadableEvidence(fmt::format("the number {} is out of range", json.real));
        value = std::is_integral_v<T> && json.kind != Kind::real ? static_cast<T>(json.bits)
                                                                 : static_cast<T>(json.real);
    }

    /// A rank mostly has the variables of the one before it.
    void read_variables(const SavedValue& json, SharedVariables& variables) {
        bool same = json.kind == Kind::object && count_in(json) == last_variables_.size();
        auto variable = last_variables_.begin();
        for (auto member = json.begin(); same && member != json.end(); ++member, ++variable) {
            same = (*member).name == variable->first && (*member).text == variable->second;
        }
        if (!same) read(json, (last_variables_ = {}).edit());
        variables = last_variables_;
    }

    /// A list of frames is written out the first time, and later as its number.
    void read_frames(const SavedValue& json, Frames& frames) {
        if (json.kind != Kind::natural) {
            read(json, frames.edit());
            return lists_.push_back(frames);
        }
        if (json.bits >= lists_.size())
            throw UnreadableEvidence(fmt::format("no list of frames has the number {}", json.bits));
        frames = lists_[json.bits];
    }

    std::string_view field_;
    std::vector<Frames> lists_;
    SharedVariables last_variables_;
};

void check_format(const SavedValue& format) {
    if (format.real == saved_format) return;
    if (format.kind != SavedValue::Kind::natural)
        throw UnreadableEvidence("\"format\" must be a whole number");
    throw UnreadableEvidence(fmt::format(
        "it has format {:g} and this version reads format {}; upgrade nccl-diag", format.real, saved_format));
}

}  // namespace

Evidence from_saved(std::string text) {
    SavedText saved(std::move(text));
    SavedReader reader;
    Evidence evidence;
    std::set<std::string_view> names;
    const auto take_member = [&] {
        const std::string_view name = saved.take_value().text;
        saved.expect(':');
        names.insert(name);
        if (name == "format") return check_format(saved.take_value());
        if (name != "tasks" || !saved.skip('[')) return reader.read_field(name, saved.take_value(), evidence);
        saved.for_each_item(']', [&] { reader.read(saved.take_value(), evidence.tasks.emplace_back()); });
    };
    if (saved.skip('{')) {
        saved.for_each_item('}', take_member);
    } else {
        saved.take_value();
    }
    saved.expect('\0');
    if (!names.contains("format") || !names.contains("tasks"))
        throw UnreadableEvidence("it is JSON, but not a saved step");
    // In a step saved by 0.1.0, only the lag shows that it was large.
    if (!names.contains("large")) evidence.large = evidence.lag > 0;
    return evidence;
}

}  // namespace nccl_diag
