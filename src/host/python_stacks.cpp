#include "host/stack_readers.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "host/processes.h"
#include "host/tools.h"
#include "util/clock.h"
#include "util/command.h"
#include "util/files.h"
#include "util/strings.h"

namespace nccl_diag {
namespace {

constexpr std::size_t max_python_frames = 512;

bool evaluates_python(const Frame& frame) {
    return frame.function == "_PyEval_EvalFrameDefault";
}

bool belongs_to_interpreter(const Frame& frame) {
    return begins(frame.module, "python", "libpython") ||
           begins(frame.function, "_Py", "PyObject_", "PyEval_");
}

/// A thread's Python frames, outermost first, in runs that each belong to one call of the interpreter.
std::vector<std::vector<Frame>> python_runs(const nlohmann::json& frames) {
    std::vector<std::vector<Frame>> runs;
    for (std::size_t index = std::min(frames.size(), max_python_frames); index-- > 0;) {
        const nlohmann::json& frame = frames.at(index);
        if (runs.empty() || frame.value("is_entry", false) || frame.value("is_shim_entry", false)) {
            runs.emplace_back();
        }
        runs.back().push_back({.function = frame.at("name").get<std::string>(),
                               .file = frame.at("filename").get<std::string>(),
                               .line = frame.at("line").get<int>(),
                               .python = true});
    }
    return runs;
}

void splice(ThreadStack& thread, const std::vector<std::vector<Frame>>& runs) {
    if (runs.empty()) return;
    std::vector<Frame> spliced;
    auto run = runs.begin();
    const auto add_runs_until = [&](auto end) {
        for (; run != end; ++run) {
            spliced.insert(spliced.end(), run->begin(), run->end());
        }
    };
    // The two stacks were taken at different instants. If they disagree, the innermost call takes the rest.
    auto evaluations = std::ranges::count_if(thread.frames, evaluates_python);
    if (evaluations == 0) add_runs_until(runs.end());
    for (Frame& frame : thread.frames.edit()) {
        if (evaluates_python(frame)) {
            add_runs_until(--evaluations == 0 || run == runs.end() ? runs.end() : run + 1);
        } else if (!belongs_to_interpreter(frame)) {
            spliced.push_back(std::move(frame));
        }
    }
    thread.frames = std::move(spliced);
}

}  // namespace

bool runs_python(const Stacks& stacks) {
    return std::ranges::any_of(stacks.threads, [](const ThreadStack& thread) {
        return std::ranges::any_of(thread.frames, belongs_to_interpreter);
    });
}

bool splice_python_frames(const std::string& dump, Stacks& stacks) try {
    const auto threads = nlohmann::json::parse(dump);
    if (!threads.is_array()) return false;
    for (const nlohmann::json& python : threads) {
        const nlohmann::json tid = python.value("os_thread_id", nlohmann::json());
        auto native =
            std::ranges::find(stacks.threads, tid.is_number() ? tid.get<int>() : 0, &ThreadStack::tid);
        // Before Python 3.11 there are no ids, and in a container they are not ours. The oldest comes last.
        if (native == stacks.threads.end() && &python == &threads.back()) {
            native = std::ranges::find_if(stacks.threads, &ThreadStack::main);
        }
        if (native == stacks.threads.end() || std::ranges::any_of(native->frames, &Frame::python)) continue;
        splice(*native, python_runs(python.at("frames")));
    }
    return true;
} catch (const nlohmann::json::exception&) {
    return false;
}

std::vector<StackCount> parse_python_samples(std::string_view text) {
    std::vector<StackCount> samples;
    // A line is "main (train.py:9);step (train.py:4) 17".
    for (const std::string_view line : pieces_of(text, "\n")) {
        const std::size_t end = line.rfind(") ");
        if (end == std::string_view::npos) continue;
        std::vector<Frame> frames;
        for (const std::string_view frame : pieces_of(line.substr(0, end + 1), ";")) {
            const std::string_view place = after(frame.substr(0, frame.size() - 1), " (");
            const std::size_t colon = place.rfind(':');
            frames.push_back({.function = std::string(until(frame, " (")),
                              .file = std::string(place.substr(0, colon)),
                              .line = leading_int(place.substr(colon + 1)).value_or(0),
                              .python = true});
        }
        const int count = leading_int(line.substr(end + 2)).value_or(0);
        if (count > 0 && !frames.front().file.ends_with("/threading.py"))
            samples.push_back({std::move(frames), count});
    }
    return samples;
}

std::vector<StackCount> python_samples(int pid, Seconds duration) {
    const std::string py_spy =
        has(file_text(ProcessTable().path(pid, "maps")), "python") ? find_tool("py-spy", pid) : "";
    if (py_spy.empty()) return {};
    // Its standard output is taken by its messages. The rate is a prime, which no step's is likely to share.
    return parse_python_samples(run_command({py_spy, "record", "--nonblocking", "--idle", "--full-filenames",
                                             "--format=raw", "--rate=97", "--output=/dev/stderr",
                                             "--duration=" + std::to_string(static_cast<int>(duration)),
                                             "--pid", std::to_string(pid)},
                                            duration + 2)
                                    .errors);
}

PythonDump dump_python(int pid, Seconds timeout) {
    if (!has(file_text(ProcessTable().path(pid, "maps")), "python")) return {};
    const std::string py_spy = find_tool("py-spy", pid);
    if (py_spy.empty())
        return {.problem = "Python frames need py-spy, which was not found: pip install py-spy"};
    const double deadline = monotonic_seconds() + timeout;
    CommandResult result;
    // Reading a running interpreter fails now and then.
    for (int attempt = 0; attempt < 3 && monotonic_seconds() < deadline; ++attempt) {
        result = run_command({py_spy, "dump", "--json", "--nonblocking", "--pid", std::to_string(pid)},
                             deadline - monotonic_seconds());
        if (result.succeeded() && nlohmann::json::accept(result.output)) return {.json = result.output};
    }
    const std::string reason = first_line_of(result.errors).substr(0, 200);
    return {.problem = "py-spy gave no Python frames" + (reason.empty() ? "" : " (" + reason + ")") +
                       ": pip install --upgrade py-spy"};
}

}  // namespace nccl_diag
