#pragma once

#include <array>
#include <type_traits>

// A type lists its fields, and an enum its names, once, and generic code then writes and reads them.

#define NCCL_DIAG_FIELD(name) visit(#name, self.name)
#define NCCL_DIAG_SAVED_AS(saved_name, member) visit(saved_name, self.member)
// Only for util/json.h: a field that the output has only if `condition` holds, or only if it has a value.
#define NCCL_DIAG_FIELD_IF(condition, name) visit(#name, self.name, static_cast<bool>(self.condition))
#define NCCL_DIAG_OPTIONAL(name) NCCL_DIAG_FIELD_IF(name, name)
#define NCCL_DIAG_FIELDS(Type, ...)                                              \
    template <class Visitor, class Self>                                         \
    requires std::is_same_v<std::remove_const_t<Self>, Type>                     \
    void fields([[maybe_unused]] Visitor&& visit, [[maybe_unused]] Self& self) { \
        __VA_ARGS__;                                                             \
    }
#define NCCL_DIAG_NAMES(Enum, ...)      \
    constexpr auto names_of(Enum) {     \
        return std::array{__VA_ARGS__}; \
    }

namespace nccl_diag {

template <class T, template <class...> class Template>
inline constexpr bool is_a = false;
template <template <class...> class Template, class... Arguments>
inline constexpr bool is_a<Template<Arguments...>, Template> = true;

template <class T>
concept Record = requires(T& value) {
    fields([](const char*, auto&) {}, value);
};

template <class Enum>
const char* enum_name(Enum value) {
    return names_of(value).at(static_cast<std::size_t>(value));
}

}  // namespace nccl_diag
