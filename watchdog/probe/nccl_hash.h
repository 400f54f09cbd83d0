#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>

namespace nccl_diag::probe {

/// The hash of a sequence of values by which NCCL, from 2.26, names a communicator.
template <typename... Values>
std::uint64_t nccl_hash(const Values&... values) {
    std::uint64_t a = 1;
    std::uint64_t b = 1;
    const auto absorb = [&](const void* value, std::size_t size) {
        a ^= size;
        for (std::size_t at = 0; at < size; at += sizeof a) {
            std::uint64_t word = 0;
            std::memcpy(&word, static_cast<const char*>(value) + at, std::min(sizeof word, size - at));
            a += b;
            b ^= a;
            a = (a ^ (a >> 31)) * 0x9de62bbc8cef3ce3 + word;
            b = (b ^ (b >> 32)) * 0x485cd6311b599e79;
        }
    };
    (absorb(&values, sizeof values), ...);
    a = (a ^ (a >> 31)) * 0xbac3bd562846de6b + b;
    return (a ^ (a >> 32)) * 0x995a187a14e7b445;
}

}  // namespace nccl_diag::probe
