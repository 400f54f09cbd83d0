#pragma once

#include <sys/uio.h>

#include <algorithm>
#include <cstring>
#include <optional>
#include <span>
#include <string_view>

#include "ledger/python_layout.h"

namespace nccl_diag::ledger {

/// Reads CPython's objects in a process, which may be this one, without the GIL. The kernel does the reading,
/// so an object that has been freed gives nonsense or nothing, and never a crash. It allocates nothing.
class PythonReader {
  public:
    using Address = std::uintptr_t;
    static constexpr std::size_t max_depth = 256;

    PythonReader(int pid, const PythonLayout& layout) : pid_(pid), layout_(layout) {}

    bool copy(Address from, void* to, std::size_t size) const {
        const iovec local{to, size};
        const iovec remote{reinterpret_cast<void*>(from), size};
        return process_vm_readv(pid_, &local, 1, &remote, 1, 0) == static_cast<ssize_t>(size);
    }

    /// 0 if it cannot be read.
    template <typename T = Address>
    T read(Address from) const {
        T value{};
        return copy(from, &value, sizeof value) ? value : T{};
    }

    /// As much of a C string as fits.
    std::string_view c_string(Address from, std::span<char> buffer) const {
        // The string may end just before a page that cannot be read.
        const std::size_t first = std::min<std::size_t>(buffer.size(), 4096 - from % 4096);
        if (!copy(from, buffer.data(), first)) return {};
        const bool all = first < buffer.size() && copy(from + first, &buffer[first], buffer.size() - first);
        return {buffer.data(), strnlen(buffer.data(), all ? buffer.size() : first)};
    }

    std::string_view type_name(Address object, std::span<char> buffer) const {
        return c_string(read(read(object + 8) + 24), buffer);
    }

    bool is_a(Address object, std::string_view type) const {
        char buffer[16];
        return type_name(object, buffer) == type;
    }

    /// As much of a str as fits, in UTF-8. Empty for any other object.
    std::string_view text(Address object, std::span<char> buffer) const {
        struct {
            std::uint64_t references, type, length, hash, state;
        } head{};
        constexpr std::uint64_t compact = 1 << 5;
        constexpr std::uint64_t ascii = 1 << 6;
        if (!copy(object, &head, sizeof head) || !is_a(object, "str") || (head.state & compact) == 0)
            return {};
        const std::size_t length = std::min<std::size_t>(head.length, buffer.size());
        if (head.state & ascii)
            return {buffer.data(), copy(object + layout_.ascii_text, buffer.data(), length) ? length : 0};
        const std::size_t width = std::min<std::size_t>(head.state >> 2 & 7, 4);
        std::size_t used = 0;
        for (std::size_t index = 0; index < length && used + 4 <= buffer.size(); ++index) {
            std::uint32_t letter = 0;
            copy(object + layout_.wide_text + index * width, &letter, width);
            used += encode(letter, &buffer[used]);
        }
        return {buffer.data(), used};
    }

    bool equals(Address object, std::string_view wanted) const {
        char buffer[64];
        return read(object + 16) == wanted.size() && text(object, buffer) == wanted;
    }

    /// The value of an int below 2^30.
    int small_int(Address object) const {
        return layout_.minor < 12 && read(object + 16) == 0 ? 0 : read<int>(object + 24);
    }

    /// 0 if the tuple is shorter.
    Address tuple_item(Address tuple, std::size_t index) const {
        return index < read(tuple + 16) ? read(tuple + layout_.tuple_items + 8 * index) : 0;
    }

    /// Calls `visit(key, value)` for the items of a dict, until it returns false.
    template <typename Visit>
    void for_each_item(Address dict, Visit visit) const {
        constexpr std::size_t max_items = 1 << 20;
        if (!is_a(dict, "dict") || read(dict + 40) != 0) return;
        const Address keys = read(dict + 32);
        Address entry = keys + 32 + (std::size_t{1} << (read<std::uint8_t>(keys + 9) & 31));
        std::size_t count = read(keys + 24);
        bool has_hash = read<std::uint8_t>(keys + 10) == 0;
        if (layout_.minor == 10) {
            const std::size_t slots = read(keys + 8);
            entry = keys + 40 + slots * (slots <= 0xff ? 1 : slots <= 0xffff ? 2 : 4);
            count = read(keys + 32);
            has_hash = true;
        }
        for (count = std::min(count, max_items); count > 0; --count, entry += has_hash ? 24 : 16) {
            Address item[2];
            if (!copy(entry + (has_hash ? 8 : 0), item, sizeof item)) return;
            if (item[1] != 0 && !visit(item[0], item[1])) return;
        }
    }

    /// What a dict holds under a name; 0 for nothing.
    Address item_named(Address dict, std::string_view name) const {
        Address found = 0;
        for_each_item(
            dict, [&](Address key, Address value) { return (found = equals(key, name) ? value : 0) == 0; });
        return found;
    }

    /// What a dict holds under this very object; 0 for nothing.
    Address item_of(Address dict, Address object) const {
        Address found = 0;
        for_each_item(dict,
                      [&](Address key, Address value) { return (found = key == object ? value : 0) == 0; });
        return found;
    }

    /// The globals of the module that `globals` holds under `name`.
    Address module_named(Address globals, std::string_view name) const {
        const Address module = item_named(globals, name);
        return module != 0 ? read(module + 16) : 0;
    }

    Address top_frame(Address thread) const {
        const Address first = read(thread + layout_.thread_frame);
        return layout_.c_frame_frame < 0 ? first : read(first + layout_.c_frame_frame);
    }

    /// Calls `visit(frame, code)` for a thread's frames, innermost first, until it returns false. False if
    /// one of them makes no sense.
    template <typename Visit>
    bool for_each_frame(Address thread, Visit visit) const {
        constexpr int interpreters_own = 3;
        Address frame = top_frame(thread);
        for (std::size_t depth = 0; frame != 0 && depth < max_depth; ++depth) {
            if (layout_.frame_owner < 0 ||
                read<std::uint8_t>(frame + layout_.frame_owner) < interpreters_own) {
                if (!is_a(code_of(frame), "code")) return false;
                if (!visit(frame, code_of(frame))) break;
            }
            frame = read(frame + layout_.frame_previous);
        }
        return true;
    }

    Address code_of(Address frame) const { return untagged(read(frame + layout_.frame_code)); }
    Address globals_of(Address frame) const { return read(frame + layout_.frame_globals); }
    std::string_view file_of(Address code, std::span<char> buffer) const {
        return text(read(code + layout_.code_file), buffer);
    }
    std::string_view function_of(Address code, std::span<char> buffer) const {
        return text(read(code + layout_.code_file + 8), buffer);
    }

    /// The offset in bytes of the instruction that a frame is executing.
    int position_of(Address frame) const {
        const Address place = frame + layout_.frame_position;
        if (layout_.minor == 10) return 2 * read<int>(place);
        return static_cast<int>(read(place) - code_of(frame) - layout_.code_instructions);
    }

    /// The value of a frame's local variable; 0 if it has none of that name.
    Address local_named(Address frame, std::string_view name) const {
        constexpr std::size_t max_locals = 64;
        const Address names = read(code_of(frame) + layout_.code_local_names);
        for (std::size_t index = 0; index < std::min(read(names + 16), max_locals); ++index) {
            if (!equals(tuple_item(names, index), name)) continue;
            const Address value = untagged(read(frame + layout_.frame_locals + 8 * index));
            return is_a(value, "cell") ? read(value + 16) : value;
        }
        return 0;
    }

    /// The exception that a thread is handling in an `except` or `finally` block; 0 for none.
    Address handled_exception(Address thread) const {
        const bool old = layout_.minor == 10;
        Address item = read(thread + layout_.thread_exception);
        for (std::size_t depth = 0; item != 0 && depth < max_depth;
             ++depth, item = read(item + (old ? 24 : 8))) {
            const Address value = read(item + (old ? 8 : 0));
            if (value != 0 && !is_a(value, "NoneType")) return value;
        }
        return 0;
    }

    std::string_view message_of(Address exception, std::span<char> buffer) const {
        return text(tuple_item(read(exception + 24), 0), buffer);
    }

    /// The code and the position at which an exception was raised, and through which it has passed since,
    /// outermost first.
    template <typename Visit>
    void for_each_traceback_entry(Address exception, Visit visit) const {
        const bool old = layout_.minor == 10;
        Address entry = read(exception + (old ? 32 : 40));
        for (std::size_t depth = 0; entry != 0 && depth < max_depth; ++depth, entry = read(entry + 16)) {
            const Address frame = read(entry + 24);
            const Address code = code_of(old ? frame : read(frame + 24));
            if (is_a(code, "code")) visit(code, read<int>(entry + 32));
        }
    }

  private:
    /// From 3.14 a frame's references carry flags in their lowest bits.
    static Address untagged(Address reference) { return reference & ~Address{3}; }

    static std::size_t encode(std::uint32_t letter, char* to) {
        constexpr std::uint8_t marks[] = {0, 0xc0, 0xe0, 0xf0};
        // Python holds a byte of a file's name that is not UTF-8 as a lone surrogate.
        if ((letter >= 0xd800 && letter < 0xe000) || letter > 0x10ffff) letter = '?';
        const std::size_t more = (letter >= 0x80) + (letter >= 0x800) + (letter >= 0x10000);
        for (std::size_t index = more; index > 0; --index, letter >>= 6) {
            to[index] = static_cast<char>(0x80 | (letter & 0x3f));
        }
        to[0] = static_cast<char>(marks[more] | letter);
        return more + 1;
    }

    int pid_;
    const PythonLayout& layout_;
};

}  // namespace nccl_diag::ledger
