#include "stacks/places.h"

#include <algorithm>
#include <initializer_list>
#include <span>
#include <string_view>

#include "stacks/code_kinds.h"
#include "util/strings.h"

namespace nccl_diag {
namespace {

constexpr std::size_t max_path_length = 8;

bool is_start_up(const Frame& frame) {
    return starts_with_any(frame.function, {"_start", "__libc_start", "start_thread", "clone", "__clone"}) &&
           !frame.python;
}

bool is_users(const Frame& frame) {
    if (frame.python)
        return !has_any(frame.file, {"site-packages/", "dist-packages/", "/lib/python", "<frozen"});
    return !frame.function.empty() && !is_start_up(frame) && known_wait(frame) == KnownWait::none &&
           !starts_with_any(frame.function, {"std::", "__", "operator()"}) &&
           !frame.file.starts_with("/usr/include/") &&
           !starts_with_any(
               frame.module,
               {"libc.",   "libc-",   "libc10",  "libpthread",  "libstdc++", "libgcc",  "libm.",
                "libgomp", "ld-",     "[",       "linux-vdso",  "libpython", "python",  "libtorch",
                "libcu",   "libnccl", "librccl", "libmpi",      "libopen-",  "libpmix", "mca_",
                "libjax",  "libxla",  "xla_",    "libopenblas", "libmkl",    "libiomp", "libomp",
                "libffi",  "_ctypes", "_cffi_"});
}

bool may_be_installed_program(const Frame& frame) {
    return frame.python && has(frame.file, "-packages/") && code_kind(frame) == CodeKind::other &&
           !has_any(frame.file,
                    {"/torch/", "/jax/", "lightning", "/accelerate/", "/deepspeed/", "/tqdm/", "/numpy/"});
}

/// Frames past this one belong to a known wait.
std::size_t wait_depth(const std::vector<Frame>& frames) {
    const auto waits = [](const Frame& frame) { return known_wait(frame) != KnownWait::none; };
    return std::ranges::find_if(frames, waits) - frames.begin();
}

/// NCCL and MPI export each function under a second name that starts with p, and libc with underscores.
std::string public_name(std::string name) {
    if (name.starts_with("pnccl") || name.starts_with("PMPI_")) return name.substr(1);
    for (const std::string_view mark : {"__GI_", "__libc_", "__"}) {
        if (name.starts_with(mark)) name.erase(0, mark.size());
    }
    return name.substr(0, name.find('@'));
}

void add_callees(const ThreadStack& thread, std::size_t from, std::vector<std::string>& steps) {
    const auto& frames = thread.frames.all();
    const std::size_t wait = wait_depth(frames);
    const auto named = [](const Frame& frame) { return !frame.function.empty() && !is_start_up(frame); };
    const auto add = [&](const Frame& frame) {
        std::string name = public_name(frame.function);
        if (steps.empty() || steps.back() != name) steps.push_back(std::move(name));
    };
    // Decorators come first, so the innermost Python frame names the call better than the outermost.
    const auto end = frames.rend() - static_cast<std::ptrdiff_t>(from);
    const auto python = std::find_if(frames.rbegin(), end, [](const Frame& frame) { return frame.python; });
    if (python != end) add(*python);

    if (wait < frames.size()) {
        add(frames[wait]);
        const auto bootstrap =
            std::find_if(frames.begin() + static_cast<std::ptrdiff_t>(wait), frames.end(),
                         [](const Frame& frame) { return frame.function.starts_with("bootstrap"); });
        if (bootstrap != frames.end()) add(*bootstrap);
    } else if (!thread.busy) {
        // The call that the program made into libc, not libc's inner workings.
        auto call = std::find_if(frames.rbegin(), end, named);
        for (auto outer = call; outer != end && outer->module == call->module && !outer->python; ++outer) {
            if (named(*outer)) call = outer;
        }
        if (call != end) add(*call);
    }
}

bool polls_in_wait(const std::vector<Frame>& frames) {
    const std::span waiting = std::span(frames).subspan(wait_depth(frames));
    const auto blocks = [](const Frame& frame) { return has_any(frame.function, {"Synchronize"}); };
    // PyTorch's own waits are loops too, unless they hand over to CUDA's.
    return !waiting.empty() && has_any(waiting.front().function, {"Query", "GetAsyncError", "c10d::"}) &&
           std::ranges::none_of(waiting, blocks);
}

/// A wait for a lock or a condition is not among these: JAX waits so for its GPU.
bool is_asleep(const std::vector<Frame>& frames) {
    const auto in_libc = [](const Frame& frame) {
        return starts_with_any(frame.module, {"libc.", "libc-", "libpthread"});
    };
    for (auto frame = frames.rbegin(); frame != frames.rend() && in_libc(*frame); ++frame) {
        if (has_any(frame->function, {"pthread_", "futex", "start_"})) return false;
        if (has_any(frame->function, {"sleep", "pause", "poll", "select", "read", "recv", "accept", "wait4",
                                      "waitpid", "flock", "sigwait", "sigtimedwait", "sigsuspend"}))
            return true;
    }
    return false;
}

bool restarts_in_place(const Frame& frame) {
    return frame.python && has_any(frame.file, {"/torchft/", "/nvidia_resiliency_ext/inprocess/"});
}

FrameTraits frame_traits(const std::vector<Frame>& frames) {
    FrameTraits traits{.wait = known_wait(frames),
                       .python = std::ranges::any_of(frames, &Frame::python),
                       .polls = polls_in_wait(frames),
                       .sleeps = is_asleep(frames),
                       .recovery_library = std::ranges::any_of(frames, restarts_in_place)};
    // Where there are Python frames, the native ones are libraries'.
    for (std::size_t i = 0, end = wait_depth(frames); i < end; ++i) {
        if (frames[i].python == traits.python && is_users(frames[i])) traits.users.push_back(i);
    }
    // A program that is installed as a package has at most its launcher's script outside site-packages.
    const auto is_script = [&](std::size_t i) {
        return !frames[i].file.ends_with(".py") && has(frames[i].file, "/bin/");
    };
    const bool is_installed = traits.python && std::ranges::all_of(traits.users, is_script);
    for (std::size_t i = traits.users.empty() ? 0 : traits.users.back() + 1;
         is_installed && i < wait_depth(frames); ++i) {
        if (may_be_installed_program(frames[i])) traits.users.push_back(i);
    }
    for (std::size_t i = 0; i < frames.size(); ++i) {
        // What called the user's code says nothing of what that does now, unless that is a debugger, an exit
        // or a loader.
        const bool is_callee = traits.users.empty() || i > traits.users.back();
        const CodeKind kind = code_kind(frames[i]);
        if (is_callee || kind <= CodeKind::data_loader) traits.code = std::min(traits.code, kind);
    }
    const Frame* first = thread_function(frames);
    traits.host_function = first != nullptr && first->module.starts_with("libcuda.") && !traits.users.empty();
    return traits;
}

}  // namespace

const FrameTraits& traits_of(const Frames& frames) {
    return frames.traits(frame_traits);
}

const std::vector<std::size_t>& users_frames(const ThreadStack& thread) {
    return traits_of(thread).users;
}

const ThreadStack* leading_thread(const Stacks& stacks) {
    const auto has_python = [](const ThreadStack& thread) { return traits_of(thread).python; };
    const bool python = std::ranges::any_of(stacks.threads, has_python);
    // A library's pool of threads also uses the CPU now and then, and says nothing of the program.
    const auto works = [&](const ThreadStack& thread) {
        return thread.busy && has_python(thread) == python && (python || !users_frames(thread).empty());
    };
    // A side thread may wait for other ranks, as in an asynchronous checkpoint, while the program goes on.
    const auto is_free_main = [](const ThreadStack& thread) {
        return thread.main && traits_of(thread).code != CodeKind::join;
    };
    const bool main_is_free = std::ranges::any_of(stacks.threads, is_free_main) &&
                              std::ranges::any_of(stacks.threads, &ThreadStack::issues);
    const auto weight = [&](const ThreadStack& thread) {
        const bool aside =
            main_is_free && !thread.main && !thread.issues && is_library_wait(known_wait(thread));
        const KnownWait wait = aside ? KnownWait::none : known_wait(thread);
        // A main thread that could not be read still says more than one of NCCL's own.
        if (thread.frames.empty()) return thread.main ? 1 : 0;
        if (wait == KnownWait::nccl_helper) return thread.main ? 1 : 0;
        return 2 + (wait != KnownWait::none ? 4 : works(thread) ? 2 : 0) + (thread.main ? 1 : 0);
    };
    const auto best = std::ranges::max_element(stacks.threads, {}, weight);
    return best == stacks.threads.end() || best->frames.empty() ? nullptr : &*best;
}

std::string source_line(const Frame& frame) {
    if (frame.file.empty() || frame.line <= 0) return {};
    return frame.file.substr(frame.file.rfind('/') + 1) + ':' + std::to_string(frame.line);
}

std::string place_of(const Frames& frames) {
    const std::vector<std::size_t>& own = traits_of(frames).users;
    for (auto index = own.rbegin(); index != own.rend(); ++index) {
        if (std::string line = source_line(frames[*index]); !line.empty()) return line;
    }
    return own.empty() ? "" : frames[own.back()].function;
}

std::string path_of(const ThreadStack& thread) {
    const std::vector<std::size_t>& own = users_frames(thread);
    std::vector<std::string> steps;
    for (const std::size_t index : own) {
        const std::string line = source_line(thread.frames[index]);
        steps.push_back(line + (line.empty() ? "" : " ") + thread.frames[index].function);
    }
    add_callees(thread, own.empty() ? 0 : own.back() + 1, steps);
    if (steps.size() > max_path_length) {
        steps.erase(steps.begin() + 2, steps.end() - (max_path_length - 2));
        steps[1] = "...";
    }
    std::string path;
    for (const std::string& step : steps) {
        path += (path.empty() ? "" : " > ") + step;
    }
    return path.empty() ? "(no symbols)" : path;
}

bool in_python_debugger(const ThreadStack& thread) {
    return traits_of(thread).code == CodeKind::debugger;
}

bool accepts_requests(const ThreadStack& thread) {
    return thread.blocked.kind == BlockedCall::Kind::requests;
}

bool meets_peers(const ThreadStack& thread) {
    return std::ranges::count(thread.frames, "bootstrapInit", &Frame::function) != 0;
}

}  // namespace nccl_diag
