#include "host/stacks.h"

#include <fmt/core.h>

#include "host/containers.h"
#include "host/stack_readers.h"
#include "store/saved.h"
#include "util/clock.h"
#include "util/counted_texts.h"

namespace nccl_diag {
namespace {

std::string serialise_stacks(Stacks stacks) {
    stacks.taken_at = {monotonic_seconds()};
    Evidence carrier;
    carrier.tasks.emplace_back().processes.emplace_back().stacks = std::move(stacks);
    return to_saved(carrier);
}

Stacks parse_stacks(const std::string& text) {
    return from_saved(text).tasks.at(0).processes.at(0).stacks.value_or(Stacks{});
}

/// Returns why there are no Python frames, or nothing.
std::string add_python_frames(const std::optional<std::string>& answer, Stacks& stacks) {
    if (!answer) return "Python frames are missing: py-spy did not answer in time";
    const auto texts = uncounted_texts(*answer);
    if (texts.size() != 2) return {};
    if (texts[0].empty()) return texts[1];
    return splice_python_frames(texts[0], stacks)
               ? ""
               : "py-spy gave no Python frames: pip install --upgrade py-spy";
}

}  // namespace

StackCapture::StackCapture(int pid, const std::set<int>& issuers, Seconds timeout)
    : timeout_(timeout),
      native_(timeout,
              [&](const Child::SendDraft& send) {
                  join_container_if_closed(pid);
                  const auto take_draft = [&](const Stacks& draft) { send(serialise_stacks(draft)); };
                  return serialise_stacks(native_stacks(pid, issuers, timeout / 2, take_draft));
              }),
      python_(timeout, [&] {
          join_container_if_closed(pid);
          // py-spy must be ended by this child, and so before it.
          const PythonDump dump = dump_python(pid, timeout * 0.9);
          return counted_texts({dump.json, dump.problem});
      }) {}

bool StackCapture::finished() {
    const bool native = native_.finished();
    return python_.finished() && native;
}

Stacks StackCapture::stacks() const {
    const auto& serialised_stacks = native_.result() ? native_.result() : native_.draft();
    if (!serialised_stacks) {
        return {
            .taken_at = {monotonic_seconds()},
            .problem = fmt::format("stacks could not be taken within {} s: the process may be held in the "
                                   "kernel, or the node overloaded",
                                   timeout_)};
    }
    Stacks stacks = parse_stacks(*serialised_stacks);
    // Any program may have a path with "python" in it mapped, so Python's frames are reported as missing only
    // if the interpreter's are there.
    const bool expected = runs_python(stacks);
    const std::string problem = add_python_frames(python_.result(), stacks);
    if (expected && !problem.empty()) stacks.problem += (stacks.problem.empty() ? "" : "; ") + problem;
    return stacks;
}

}  // namespace nccl_diag
