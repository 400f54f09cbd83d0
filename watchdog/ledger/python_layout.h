#pragma once

#include <cstdint>

namespace nccl_diag::ledger {

/// Where one minor release of CPython keeps what we read, as offsets in its 64-bit builds with a GIL. Many
/// offsets are the same in all of these releases, and those stand in python_reader.h.
struct PythonLayout {
    int minor;
    // PyThreadState. In 3.11 and 3.12 it points to a _PyCFrame, which points to the frame.
    int thread_frame;
    int c_frame_frame;  ///< -1 where there is no _PyCFrame.
    int thread_exception;
    // _PyInterpreterFrame, or in 3.10 PyFrameObject.
    int frame_previous;
    int frame_code;
    int frame_position;  ///< A pointer into the code object, or in 3.10 the index of an instruction.
    int frame_owner;     ///< -1 where the interpreter adds no frames of its own.
    int frame_globals;
    int frame_locals;
    // PyCodeObject. The function's name follows the file's.
    int code_file;
    int code_instructions;
    int code_local_names;

    int ascii_text;
    int wide_text;
    int tuple_items;
};

inline constexpr PythonLayout python_layouts[] = {
    {10, 24, -1, 144, 24, 32, 96, -1, 48, 352, 104, 0, 72, 48, 72, 24},
    {11, 56, 8, 120, 48, 32, 56, -1, 8, 72, 112, 184, 96, 48, 72, 24},
    {12, 56, 0, 104, 8, 0, 56, 70, 24, 72, 112, 192, 96, 40, 56, 24},
    {13, 72, -1, 120, 8, 0, 56, 70, 24, 72, 112, 200, 96, 40, 56, 24},
    {14, 72, -1, 120, 8, 0, 56, 74, 24, 80, 112, 208, 96, 40, 56, 32},
};

/// Null for a release that we do not know.
constexpr const PythonLayout* python_layout(std::uint64_t minor) {
    for (const PythonLayout& layout : python_layouts) {
        if (static_cast<std::uint64_t>(layout.minor) == minor) return &layout;
    }
    return nullptr;
}

}  // namespace nccl_diag::ledger
