#include "evidence/clocks.h"

#include "evidence/fields.h"

namespace nccl_diag {
namespace {

template <class T>
void shift(T& value, Seconds offset) {
    if constexpr (std::is_same_v<T, Moment>) {
        value.seconds += offset;
    } else if constexpr (Record<T>) {
        fields([offset](const char*, auto& field) { shift(field, offset); }, value);
    } else if constexpr (is_a<T, std::optional>) {
        if (value) shift(*value, offset);
    } else if constexpr (is_a<T, std::vector>) {
        for (auto& element : value) {
            shift(element, offset);
        }
    } else if constexpr (is_a<T, std::map>) {
        for (auto& entry : value) {
            shift(entry.second, offset);
        }
    }
}

}  // namespace

void shift_moments(Task& task, Seconds offset) {
    shift(task, offset);
}

void shift_moments(Activity& activity, Seconds offset) {
    shift(activity, offset);
}

}  // namespace nccl_diag
