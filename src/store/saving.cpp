#include <fmt/compile.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <nlohmann/json.hpp>
#include <unordered_map>
#include <utility>

#include "evidence/fields.h"
#include "store/saved.h"

namespace nccl_diag {
namespace {

constexpr auto needs_no_escape = [] {
    std::array<bool, 256> table{};
    for (unsigned char letter = ' '; letter <= '~'; ++letter) {
        table[letter] = letter != '"' && letter != '\\';
    }
    return table;
}();

/// Writes straight from the evidence: a JSON tree of 100,000 ranks takes a minute and many gigabytes.
class SavedWriter {
  public:
    explicit SavedWriter(const std::function<void(std::string_view)>& out) : out_(out) {}

    void write(const Evidence& evidence) {
        add("{\"format\":");
        put(saved_format);
        fields(
            [this](const auto& name, const auto& field) {
                this->put_name(',', name);
                this->put(field);
            },
            evidence);
        add("}\n");
        flush();
    }

  private:
    static constexpr std::size_t piece_size = 1 << 17;
    static constexpr std::size_t max_number_length = 32;

    [[gnu::always_inline]] void add(char letter) { add({&letter, 1}); }

    /// Most texts have a length that is known where they are added, and are then copied without a call.
    [[gnu::always_inline]] void add(std::string_view text) {
        if (text.size() > piece_size - used_) [[unlikely]]
            return add_after_full_piece(text);
        std::memcpy(piece_.data() + used_, text.data(), text.size());
        used_ += text.size();
    }

    void add_after_full_piece(std::string_view text) {
        flush();
        out_(text);
    }

    void flush() { out_({piece_.data(), std::exchange(used_, 0)}); }

    [[gnu::always_inline]] void put_name(char before, std::string_view name) {
        add(before);
        add('"');
        add(name);
        add("\":");
    }

    void put_text(std::string_view text) {
        if (!std::ranges::all_of(text, [](unsigned char letter) { return needs_no_escape[letter]; }))
            return add(nlohmann::json(text).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace));
        add('"');
        add(text);
        add('"');
    }

    template <Record T>
    void put_record(const T& record) {
        static const T defaults{};
        char before = '{';
        fields(
            [&]<class Field>(const auto& name, const Field& field) {
                const auto offset =
                    reinterpret_cast<const char*>(&field) - reinterpret_cast<const char*>(&record);
                const auto& usual =
                    *reinterpret_cast<const Field*>(reinterpret_cast<const char*>(&defaults) + offset);
                if (field == usual) return;
                this->put_name(std::exchange(before, ','), name);
                this->put(field);
            },
            record);
        add(before == '{' ? "{}" : "}");
    }

    template <class T>
    void put_items(const T& items) {
        constexpr bool keyed = is_a<T, std::map>;
        add(keyed ? '{' : '[');
        bool first = true;
        for (const auto& item : items) {
            if (!std::exchange(first, false)) add(',');
            put(item);
        }
        add(keyed ? '}' : ']');
    }

    template <class T>
    void put(const T& value) {
        if constexpr (std::is_same_v<T, Moment>) {
            put(value.seconds);
        } else if constexpr (std::is_enum_v<T>) {
            put_text(names_of(value).at(static_cast<std::size_t>(value)));
        } else if constexpr (std::is_arithmetic_v<T>) {
            if (max_number_length > piece_size - used_) flush();
            used_ = fmt::format_to(piece_.data() + used_, FMT_COMPILE("{}"), value) - piece_.data();
        } else if constexpr (std::is_same_v<T, std::string>) {
            put_text(value);
        } else if constexpr (std::is_same_v<T, Frames>) {
            const auto [known, fresh] = lists_.try_emplace(value.identity(), lists_.size());
            fresh ? put(value.all()) : put(known->second);
        } else if constexpr (std::is_same_v<T, Task>) {
            add('\n');
            put_record(value);
        } else if constexpr (is_a<T, std::optional>) {
            value ? put(*value) : add("null");
        } else if constexpr (is_a<T, std::pair>) {
            put(value.first);
            add(':');
            put(value.second);
        } else if constexpr (Record<T>) {
            put_record(value);
        } else {
            put_items(value);
        }
    }

    const std::function<void(std::string_view)>& out_;
    std::vector<char> piece_ = std::vector<char>(piece_size);
    std::size_t used_ = 0;
    std::unordered_map<const void*, std::size_t> lists_;
};

}  // namespace

void write_saved(const Evidence& evidence, const std::function<void(std::string_view)>& out) {
    SavedWriter(out).write(evidence);
}

std::string to_saved(const Evidence& evidence) {
    std::string text;
    write_saved(evidence, [&](std::string_view piece) { text += piece; });
    return text;
}

}  // namespace nccl_diag
