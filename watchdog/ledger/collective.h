#pragma once

#include <cstdint>

namespace nccl_diag::ledger {

enum class Function : std::uint8_t {
    other,
    all_reduce,
    reduce,
    reduce_scatter,
    broadcast,
    all_gather,
    all_to_all,
    all_to_all_v,
    gather,
    scatter,
};

/// Numbered as ncclDataType_t.
enum class Type : std::uint8_t {
    int8,
    uint8,
    int32,
    uint32,
    int64,
    uint64,
    float16,
    float32,
    float64,
    bfloat16,
    float8e4m3,
    float8e5m2,
    unknown,
};

/// Numbered as ncclRedOp_t, up to `custom`.
enum class Reduction : std::uint8_t { sum, prod, max, min, avg, custom, none };

inline constexpr std::int32_t no_root = -1;

struct Collective {
    std::uint64_t count;
    std::int32_t root;
    Function function;
    Type type;
    Reduction reduction;
    std::uint8_t joined;  ///< In the ring: this collective is in the same group as the one before it.

    bool operator==(const Collective&) const = default;
};

constexpr bool reduces(Function function) {
    return function >= Function::all_reduce && function <= Function::reduce_scatter;
}

/// Whether NCCL turns it into sends and receives, which other ranks may then post one by one.
constexpr bool is_exchange(Function function) {
    return function >= Function::all_to_all;
}

constexpr std::uint64_t size_of(Type type) {
    constexpr std::uint8_t sizes[] = {1, 1, 4, 4, 8, 8, 2, 4, 8, 2, 1, 1};
    return type < Type::unknown ? sizes[static_cast<int>(type)] : 1;
}

constexpr Type without_sign(Type type) {
    if (type <= Type::uint64) return static_cast<Type>(static_cast<int>(type) & ~1);
    // The profiler has no name for uint8 in some releases.
    return type >= Type::unknown ? Type::int8 : type;
}

/// A bijection that spreads every bit over the word (the finaliser of SplitMix64).
constexpr std::uint64_t scramble(std::uint64_t x) {
    x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9;
    x = (x ^ (x >> 27)) * 0x94d049bb133111eb;
    return x ^ (x >> 31);
}

inline constexpr std::uint64_t modulus = (std::uint64_t{1} << 61) - 1;

constexpr std::uint64_t residue(std::uint64_t x) {
    x = (x & modulus) + (x >> 61);
    return x >= modulus ? x - modulus : x;
}

/// Equal for collectives that may meet in a healthy program. Those that only move data need equal bytes.
/// Signed and unsigned integers reduce together, and a custom reduction is a sum that scales its own input.
constexpr std::uint64_t fingerprint(const Collective& collective) {
    std::uint64_t amount = collective.count;
    std::uint64_t kind = static_cast<std::uint32_t>(collective.root);
    kind |= static_cast<std::uint64_t>(collective.function) << 32;
    if (reduces(collective.function)) {
        const bool custom = collective.reduction == Reduction::custom;
        kind |= static_cast<std::uint64_t>(without_sign(collective.type)) << 40;
        kind |= static_cast<std::uint64_t>(custom ? Reduction::sum : collective.reduction) << 48;
    } else {
        amount *= size_of(collective.type);
    }
    return residue(scramble(scramble(kind) + amount));
}

/// Stands for collectives 1 to `count`: the sums of h(i) and of i * h(i) over their fingerprints.
struct Sums {
    std::uint64_t count;
    std::uint64_t sum;
    std::uint64_t weighted;

    constexpr Sums then(std::uint64_t fingerprint) const {
        const auto product = static_cast<__uint128_t>(count + 1) * fingerprint;
        const auto low = static_cast<std::uint64_t>(product) & modulus;
        const auto high = static_cast<std::uint64_t>(product >> 61);
        return {count + 1, residue(sum + fingerprint), residue(weighted + low + high)};
    }
};

}  // namespace nccl_diag::ledger
