#pragma once

#include <array>

#include "util/strings.h"

// For code that runs once for each of millions of lines.
namespace nccl_diag {

/// Gives what find() does, but compares in place and does not call the C library to do so.
template <std::size_t size>
std::size_t find_literal(std::string_view text, const char (&part)[size], std::size_t from = 0) {
    for (std::size_t at = text.find(part[0], from); at != std::string_view::npos;
         at = text.find(part[0], at + 1)) {
        if (begins({text.data() + at, text.size() - at}, part)) return at;
    }
    return std::string_view::npos;
}

/// A hash for keys of a few words, on which it is twice as fast as std::hash.
inline std::uint64_t quick_hash(std::string_view text, std::uint64_t seed = 0) {
    const auto mix = [&](std::uint64_t word) {
        const __uint128_t product =
            static_cast<__uint128_t>(seed ^ word ^ 0x632be59bd9b4e019) * 0x9e3779b97f4a7c15;
        seed = static_cast<std::uint64_t>(product) ^ static_cast<std::uint64_t>(product >> 64);
    };
    mix(text.size());
    std::uint64_t word = 0;
    for (; text.size() >= sizeof word; text.remove_prefix(sizeof word)) {
        std::memcpy(&word, text.data(), sizeof word);
        mix(word);
    }
    for (const char letter : text) {
        word = word << 8 | static_cast<unsigned char>(letter);
    }
    mix(word);
    return seed;
}

/// A hash that is equal for lines which differ only in their numbers, and in the blocks of a progress bar.
inline std::uint64_t shape_of(std::string_view text) {
    static constexpr auto classes = [] {
        std::array<unsigned char, 256> table{};
        for (std::size_t letter = 0; letter < table.size(); ++letter) {
            table[letter] = letter >= 0x80 ? 0x81 : letter >= '0' && letter <= '9' ? 0x80 : letter;
        }
        return table;
    }();
    std::array<char, 512> kept;
    std::uint64_t hash = 0;
    unsigned char previous = 0;
    for (; !text.empty(); text.remove_prefix(std::min(text.size(), kept.size()))) {
        std::size_t count = 0;
        for (const unsigned char letter : text.substr(0, kept.size())) {
            const unsigned char own = classes[letter];
            kept[count] = static_cast<char>(own);
            count += static_cast<std::size_t>((own < 0x80) | (own != previous));
            previous = own;
        }
        hash = quick_hash({kept.data(), count}, hash);
    }
    return hash | 1;
}

}  // namespace nccl_diag
