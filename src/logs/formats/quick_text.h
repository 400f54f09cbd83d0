#pragma once

#include <array>

#include "util/strings.h"

// For code that runs once for each of millions of lines.
namespace nccl_diag {

/// Whether a host's name may have this letter.
inline bool is_name_letter(char letter) {
    static constexpr auto allowed = [] {
        std::array<bool, 256> table{};
        for (const unsigned char each :
             std::string_view("0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ-_."))
            table[each] = true;
        return table;
    }();
    return allowed[static_cast<unsigned char>(letter)];
}

/// As begins(), for the end of `text`.
template <std::size_t size>
bool ends(std::string_view text, const char (&end)[size]) {
    return text.size() >= size - 1 && std::memcmp(text.data() + text.size() - (size - 1), end, size - 1) == 0;
}

/// Gives what find() does, but compares in place and does not call the C library to do so.
template <std::size_t size>
std::size_t find_literal(std::string_view text, const char (&part)[size], std::size_t from = 0) {
    for (std::size_t at = text.find(part[0], from); at != std::string_view::npos;
         at = text.find(part[0], at + 1)) {
        if (begins({text.data() + at, text.size() - at}, part)) return at;
    }
    return std::string_view::npos;
}

inline std::uint64_t mixed_hash(std::uint64_t seed, std::uint64_t word) {
    const __uint128_t product =
        static_cast<__uint128_t>(seed ^ word ^ 0x632be59bd9b4e019) * 0x9e3779b97f4a7c15;
    return static_cast<std::uint64_t>(product) ^ static_cast<std::uint64_t>(product >> 64);
}

/// Hashes what `change` makes of each eight bytes of `text`.
template <class Change>
std::uint64_t hash_of_words(std::string_view text, std::uint64_t seed, Change change) {
    seed = mixed_hash(seed, text.size());
    std::uint64_t word = 0;
    if (text.size() < sizeof word) {
        for (const char letter : text) {
            word = word << 8 | static_cast<unsigned char>(letter);
        }
        return mixed_hash(seed, change(word));
    }
    for (std::size_t at = 0; at + sizeof word < text.size(); at += sizeof word) {
        std::memcpy(&word, text.data() + at, sizeof word);
        seed = mixed_hash(seed, change(word));
    }
    std::memcpy(&word, text.data() + text.size() - sizeof word, sizeof word);
    return mixed_hash(seed, change(word));
}

/// A hash for keys of a few words, on which it is twice as fast as std::hash.
inline std::uint64_t quick_hash(std::string_view text, std::uint64_t seed = 0) {
    return hash_of_words(text, seed, [](std::uint64_t word) { return word; });
}

/// A hash that is equal for lines which differ only in their digits, hexadecimal ones too, and in the blocks
/// of a progress bar. It is never 0.
inline std::uint64_t shape_of(std::string_view text) {
    // In all eight bytes at once, digits become 0 and bytes beyond ASCII 0x80. Beside a digit, a to f count
    // as one.
    const auto without_digits = [](std::uint64_t word) {
        constexpr std::uint64_t each = 0x0101010101010101;
        const std::uint64_t low = word & each * 0x7f;
        const auto within = [&](std::uint64_t first, std::uint64_t last) {
            return (low + each * (0x80 - first)) & ~(low + each * (0x7f - last));
        };
        const std::uint64_t digits = within('0', '9') & ~word & each * 0x80;
        const std::uint64_t letters = within('a', 'f') & -static_cast<std::uint64_t>(digits != 0);
        const std::uint64_t changed = (digits | letters | word) & each * 0x80;
        return word & ~(changed - (changed >> 7));
    };
    return hash_of_words(text, 0, without_digits) | 1;
}

}  // namespace nccl_diag
