#include "nccl/arithmetic.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <type_traits>

namespace standin {
namespace {

/// A floating-point format narrower than float. It saturates, and knows no infinity or NaN.
template <class Bits, int exponent_bits, int fraction_bits, unsigned largest>
class SmallFloat {
  public:
    explicit SmallFloat(double value) {
        const int exponent = std::max(value == 0 ? INT_MIN : std::ilogb(value), 1 - bias);
        const double units = std::nearbyint(std::ldexp(std::fabs(value), fraction_bits - exponent));
        const double magnitude = std::ldexp(exponent + bias - 1, fraction_bits) + units;
        bits_ = static_cast<Bits>(std::min<double>(magnitude, largest)) | (std::signbit(value) ? sign : 0);
    }

    explicit operator double() const {
        const int exponent = (bits_ & ~sign) >> fraction_bits;
        const int units = (bits_ & (one - 1)) + (exponent > 0 ? one : 0);
        return std::ldexp(bits_ & sign ? -units : units, std::max(exponent, 1) - bias - fraction_bits);
    }

  private:
    static constexpr int bias = (1 << (exponent_bits - 1)) - 1;
    static constexpr int one = 1 << fraction_bits;
    static constexpr int sign = 1 << (exponent_bits + fraction_bits);
    Bits bits_;
};

/// Calls `function` with `values` as a pointer of the right type.
template <class Function>
void with_type(ncclDataType_t type, void* values, const Function& function) {
    switch (type) {
        // clang-format off
        case ncclInt8: return function(static_cast<int8_t*>(values));
        case ncclUint8: return function(static_cast<uint8_t*>(values));
        case ncclInt32: return function(static_cast<int32_t*>(values));
        case ncclUint32: return function(static_cast<uint32_t*>(values));
        case ncclInt64: return function(static_cast<int64_t*>(values));
        case ncclUint64: return function(static_cast<uint64_t*>(values));
        case ncclFloat32: return function(static_cast<float*>(values));
        case ncclFloat64: return function(static_cast<double*>(values));
        case ncclFloat16: return function(static_cast<SmallFloat<uint16_t, 5, 10, 0x7bff>*>(values));
        case ncclBfloat16: return function(static_cast<SmallFloat<uint16_t, 8, 7, 0x7f7f>*>(values));
        case ncclFloat8e4m3: return function(static_cast<SmallFloat<uint8_t, 4, 3, 0x7e>*>(values));
        case ncclFloat8e5m2: return function(static_cast<SmallFloat<uint8_t, 5, 2, 0x7b>*>(values));
        case ncclNumTypes: return;
            // clang-format on
    }
}

/// The type in which a T is compared and divided.
template <class T>
using Number = std::conditional_t<std::is_arithmetic_v<T>, T, double>;

template <class T>
T combine(T a, T b, ncclRedOp_t op) {
    // Integers wrap around.
    using Wide = std::conditional_t<std::is_integral_v<T>, uint64_t, double>;
    if (op == ncclMax) return Number<T>(a) < Number<T>(b) ? b : a;
    if (op == ncclMin) return Number<T>(b) < Number<T>(a) ? b : a;
    return T(op == ncclProd ? Wide(a) * Wide(b) : Wide(a) + Wide(b));
}

}  // namespace

size_t size_of(ncclDataType_t type) {
    constexpr std::array<size_t, ncclNumTypes> sizes = {1, 1, 4, 4, 8, 8, 2, 4, 8, 2, 1, 1};
    return sizes[type];
}

const char* name_of(ncclDataType_t type) {
    // NCCL 2.28 has no name for unsigned bytes.
    constexpr std::array names = {"ncclInt8",    "Unknown",      "ncclInt32",      "ncclUint32",
                                  "ncclInt64",   "ncclUint64",   "ncclFloat16",    "ncclFloat32",
                                  "ncclFloat64", "ncclBfloat16", "ncclFloat8e4m3", "ncclFloat8e5m2"};
    return names[type];
}

void reduce(void* values, const void* other, size_t count, ncclDataType_t type, ncclRedOp_t op) {
    with_type(type, values, [&]<class T>(T* typed) {
        for (size_t i = 0; i < count; ++i) {
            typed[i] = combine(typed[i], static_cast<const T*>(other)[i], op);
        }
    });
}

void multiply(void* values, size_t count, ncclDataType_t type, const void* factor) {
    with_type(type, values, [&]<class T>(T* typed) {
        for (size_t i = 0; i < count; ++i) {
            typed[i] = combine(typed[i], *static_cast<const T*>(factor), ncclProd);
        }
    });
}

void divide(void* values, size_t count, ncclDataType_t type, int divisor) {
    with_type(type, values, [&]<class T>(T* typed) {
        for (size_t i = 0; i < count; ++i) {
            typed[i] = T(Number<T>(typed[i]) / divisor);
        }
    });
}

}  // namespace standin
