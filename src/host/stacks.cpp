#include "host/stacks.h"

#include <fmt/core.h>

#include "host/containers.h"
#include "host/stack_readers.h"
#include "host/thread_wait.h"
#include "stacks/call_paths.h"
#include "store/saved.h"
#include "util/clock.h"
#include "util/counted_texts.h"
#include "util/strings.h"

namespace nccl_diag {
namespace {

constexpr Seconds children_timeout = 1.5;

/// Returns why there are no Python frames, or nothing.
std::string add_python_frames(const std::optional<std::string>& answer, Stacks& stacks) {
    if (!answer) return "Python frames are missing: py-spy did not answer in time";
    const auto texts = uncounted_texts(*answer);
    if (texts.size() < 2) return {};
    if (texts.size() > 2) stacks.children = parse_stacks(texts[2]).children;
    if (texts[0].empty()) return texts[1];
    return splice_python_frames(texts[0], stacks)
               ? ""
               : "py-spy gave no Python frames: pip install --upgrade py-spy";
}

bool may_wait_for_children(int pid, const PythonDump& dump) {
    const ThreadWait::Kind wait = wait_by_channel(ProcessTable(), pid, pid).kind;
    return wait == ThreadWait::Kind::child || wait == ThreadWait::Kind::pipe ||
           has_any(dump.json, {"/dataloader.py", "/stateful_dataloader", "/subprocess.py",
                               "/multiprocessing/", "/concurrent/futures/process.py"});
}

/// Samples at the same lines of the user's code become one, and the rarest are counted as one with no frames.
std::string serialise_samples(const std::vector<StackCount>& samples) {
    constexpr std::size_t max_places = 24;
    std::map<std::string, StackCount> by_path;
    for (const StackCount& sample : samples) {
        const Frames frames = frames_that_matter(sample.frames);
        by_path.try_emplace(call_path(frames), StackCount{frames, 0}).first->second.count += sample.count;
    }
    Evidence carrier;
    std::vector<StackCount>& counts = carrier.tasks.emplace_back().profiles.emplace_back().stacks;
    for (const auto& [path, count] : by_path) {
        counts.push_back(count);
    }
    std::ranges::stable_sort(counts, std::greater(), &StackCount::count);
    for (; counts.size() > max_places; counts.pop_back()) {
        counts.end()[-2] = {{}, counts.end()[-2].count + counts.back().count};
    }
    return to_saved(carrier);
}

}  // namespace

std::unique_ptr<Child> start_sampling_stacks(int pid, int tid, Seconds duration, Seconds timeout) {
    return std::make_unique<Child>(timeout, [&](const Child::SendDraft& send) {
        join_container_if_closed(pid);
        std::vector<StackCount> samples = python_samples(pid, duration);
        if (samples.empty())
            samples = native_samples(pid, tid, duration,
                                     [&](const auto& draft) { send(serialise_samples(draft)); });
        return serialise_samples(samples);
    });
}

std::vector<StackCount> sampled_stacks(const Child& sampler) {
    const auto& text = sampler.result() ? sampler.result() : sampler.draft();
    return text ? from_saved(*text).tasks.at(0).profiles.at(0).stacks : std::vector<StackCount>{};
}

std::string serialise_stacks(Stacks stacks) {
    Evidence carrier;
    carrier.tasks.emplace_back().processes.emplace_back().stacks = std::move(stacks);
    return to_saved(carrier);
}

Stacks parse_stacks(const std::string& text) {
    return from_saved(text).tasks.at(0).processes.at(0).stacks.value_or(Stacks{});
}

StackCapture::StackCapture(int pid, const std::set<int>& issuers, Seconds timeout)
    : timeout_(timeout),
      began_at_{monotonic_seconds()},
      native_(timeout,
              [&](const Child::SendDraft& send) {
                  join_container_if_closed(pid);
                  const auto take_draft = [&](const Stacks& draft) { send(serialise_stacks(draft)); };
                  return serialise_stacks(native_stacks(pid, issuers, timeout / 2, take_draft));
              }),
      python_(timeout, [&](const Child::SendDraft& send) {
          join_container_if_closed(pid);
          // py-spy must be ended by this child, and so before it.
          const double deadline = monotonic_seconds() + timeout * 0.9;
          const PythonDump dump = dump_python(pid, timeout * 0.9);
          const auto answer = [&](const Stacks& children) {
              return counted_texts({dump.json, dump.problem, serialise_stacks(children)});
          };
          if (!may_wait_for_children(pid, dump)) return answer({});
          const auto take_draft = [&](const Stacks& draft) { send(answer(draft)); };
          return answer({.children = child_stacks(
                             pid, std::min(children_timeout, deadline - monotonic_seconds()), take_draft)});
      }) {}

bool StackCapture::finished() {
    const bool native = native_.finished();
    return python_.finished() && native;
}

Stacks StackCapture::stacks() const {
    const auto& serialised_stacks = native_.result() ? native_.result() : native_.draft();
    if (!serialised_stacks) {
        return {
            .taken_at = began_at_,
            .problem = fmt::format("stacks could not be taken within {} s: the process may be held in the "
                                   "kernel, or the node overloaded",
                                   timeout_)};
    }
    Stacks stacks = parse_stacks(*serialised_stacks);
    stacks.taken_at = began_at_;
    // Any program may have a path with "python" in it mapped, so Python's frames are reported as missing only
    // if the interpreter's are there.
    const bool expected = runs_python(stacks);
    const std::string problem =
        add_python_frames(python_.result() ? python_.result() : python_.draft(), stacks);
    if (expected && !problem.empty()) stacks.problem += (stacks.problem.empty() ? "" : "; ") + problem;
    return stacks;
}

}  // namespace nccl_diag
