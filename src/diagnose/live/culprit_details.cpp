#include <algorithm>

#include "diagnose/live/condition.h"
#include "diagnose/live/observations.h"
#include "evidence/names.h"
#include "stacks/call_paths.h"
#include "stacks/places.h"

namespace nccl_diag {
namespace {

using BlockedKind = BlockedCall::Kind;

bool names_its_object(const ThreadStack& thread) {
    return !thread.blocked.file.empty() || !thread.blocked.peer.empty();
}

std::optional<Detail::Kind> advice_for(const BlockedCall& blocked) {
    constexpr auto by_call = std::to_array<std::pair<BlockedKind, Detail::Kind>>({
        {BlockedKind::standard_input, Detail::give_input},
        {BlockedKind::file, Detail::check_storage},
        {BlockedKind::file_lock, Detail::find_lock_holder},
        {BlockedKind::connection, Detail::check_server},
        {BlockedKind::child, Detail::check_child},
        {BlockedKind::sleep, Detail::find_reason_for_sleep},
    });
    for (const auto& [call, advice] : by_call) {
        if (call == blocked.kind) return advice;
    }
    return std::nullopt;
}

/// What to do about a rank that stays in a library's code, or in a system call.
std::optional<Detail::Kind> advice_for(const ThreadStack& thread) {
    constexpr auto by_code = std::to_array<std::pair<CodeKind, Detail::Kind>>({
        {CodeKind::debugger, Detail::leave_debugger},
        {CodeKind::exit, Detail::end_threads},
        {CodeKind::data_loader, Detail::check_loader},
        {CodeKind::compile, Detail::wait_for_compile},
        {CodeKind::download, Detail::download_first},
        {CodeKind::subprocess, Detail::check_child},
        {CodeKind::join, Detail::find_producer},
        {CodeKind::queue, Detail::find_producer},
        {CodeKind::lock, Detail::find_lock_holder},
    });
    const FrameTraits& traits = traits_of(thread);
    if (traits.wait == KnownWait::store_key) return Detail::find_key_setter;
    if (is_library_wait(traits.wait)) return Detail::match_library_call;
    if (traits.wait != KnownWait::none) return std::nullopt;
    for (const auto& [code, advice] : by_code) {
        if (code == traits.code) return advice;
    }
    if (const auto advice = advice_for(thread.blocked)) return advice;
    // Python's locks have no frames, so the user's own line then waits with nothing but libc below it.
    const auto is_runtime = [](const Frame& frame) {
        return frame.module.starts_with("libc") && !frame.module.starts_with("libcu");
    };
    const bool waits_directly =
        !traits.users.empty() &&
        std::all_of(thread.frames.begin() + static_cast<std::ptrdiff_t>(traits.users.back()) + 1,
                    thread.frames.end(), is_runtime);
    return thread.blocked.kind == BlockedKind::futex && waits_directly
               ? std::optional(Detail::find_lock_holder)
               : std::nullopt;
}

class Explanation {
  public:
    Explanation(const JobView& job, ProcRef id, Verdict& verdict)
        : job_(job), process_(job.process(id)), who_{job.id_of(id)}, verdict_(verdict) {}

    void add_what_it_waits_for() {
        const ThreadStack* thread = process_.exit ? nullptr : present_thread(process_);
        if (thread == nullptr) return;
        if (known_wait(*thread) == KnownWait::none) add_blocked_call(thread->blocked, who_);
        const ThreadStack* child = add_child(*thread);
        // What holds a child in a file or a connection says more than that its parent waits for it.
        const ThreadStack& held = child != nullptr && names_its_object(*child) ? *child : *thread;
        const Subject advised{
            .who = who_,
            .name = held.blocked.file + held.blocked.peer,
            .count = held.blocked.holder,
            .place = place_of(child != nullptr && !place_of(*child).empty() ? *child : *thread)};
        if (traits_of(*thread).code == CodeKind::exit || traits_of(*thread).code == CodeKind::join)
            add_other_threads(*thread);
        // A frozen rank is held by a signal or by the kernel, wherever it stands.
        auto advice = &held == thread ? advice_for(held) : advice_for(held.blocked);
        if (advice == Detail::find_lock_holder && held.blocked.holder != 0) advice = Detail::end_lock_holder;
        if (advice && verdict_.cause != Cause::rank_frozen) verdict_.next = {{*advice, advised}};
        is_held_elsewhere_ = advice && known_wait(*thread) == KnownWait::none &&
                             *advice != Detail::find_producer && *advice != Detail::end_threads;
        add_kernel(*thread);
    }

    void add_closing() {
        const auto closed = std::ranges::find_if(process_.communicators, [&](const Communicator& comm) {
            return !call_site(process_, comm.closed_at).empty() &&
                   std::ranges::any_of(job_.members_of(comm.id).members, [&](const CommMember& member) {
                       return member.comm->calls.count > comm.calls.count &&
                              member.comm->state == CommunicatorState::ready;
                   });
        });
        if (closed == process_.communicators.end() || verdict_.cause == Cause::collective_mismatch) return;
        // It has left the job, so what it waits for now no longer matters.
        is_held_elsewhere_ = false;
        const CallPlace at = call_place(call_site(process_, closed->closed_at));
        if (at.path.empty()) return;
        verdict_.details.push_back(
            {Detail::closed_comm, {.who = who_, .site = {.comm = name_of(*closed), .called = at}}});
        if (verdict_.place.empty()) verdict_.place = at.place;
        if (!process_.exit) verdict_.next = {{Detail::close_on_all, {.who = who_, .place = at.place}}};
    }

    void add_errors() {
        // A rank that has only printed an exception and then ended well has got over it.
        const bool raised = process_.exception && !(process_.exit && process_.exit->status == 0) &&
                            verdict_.stall_class != StallClass::working;
        const ProgramError* survived = error_of_its_own();
        if (survived != nullptr &&
            !(raised && place_of(survived->frames) == place_of(process_.exception->frames)))
            add_error(Detail::survived_error, *survived, Detail::skip_on_all);
        if (raised) add_error(Detail::raised, *process_.exception, Detail::fix_exception);
    }

  private:
    void add_blocked_call(const BlockedCall& call, const RankIds& who) {
        const auto add = [&](Detail::Kind kind, int number) {
            verdict_.details.push_back({kind, {.who = who, .name = call.file + call.peer, .count = number}});
        };
        if (call.kind == BlockedKind::file) add(Detail::blocked_on_file, 0);
        if (call.kind == BlockedKind::file_lock) add(Detail::blocked_on_file_lock, call.holder);
        if (call.kind == BlockedKind::connection) add(Detail::blocked_on_address, call.port);
        if (call.kind == BlockedKind::standard_input) add(Detail::blocked_on_stdin, 0);
    }

    /// Describes the child process that the rank most likely waits for, and returns it; null if there is
    /// none. A worker that is idle waits in its queue, with no frame of the user's.
    const ThreadStack* add_child(const ThreadStack& parent) {
        const bool awaits_program = traits_of(parent).code == CodeKind::subprocess ||
                                    parent.blocked.kind == BlockedKind::child ||
                                    parent.blocked.kind == BlockedKind::pipe;
        const auto weight = [&](const ThreadStack& one) {
            if (!users_frames(one).empty()) return 3;
            return names_its_object(one) ? 2 : awaits_program && one.frames.empty() ? 1 : 0;
        };
        const std::vector<ThreadStack>& children = process_.stacks->children;
        const auto child = std::ranges::max_element(children, {}, weight);
        if (child == children.end() || weight(*child) == 0) return nullptr;
        verdict_.details.push_back(
            child->frames.empty()
                ? Detail{Detail::child_program, {.name = child->name, .count = child->tid}}
                : Detail{Detail::child_stack, {.value = path_of(*child), .count = child->tid}});
        add_blocked_call(child->blocked, {});
        if (!place_of(*child).empty()) verdict_.place = place_of(*child);
        return &*child;
    }

    void add_other_threads(const ThreadStack& leader) {
        constexpr std::size_t max_shown = 3;
        std::size_t shown = 0;
        for (const ThreadStack& thread : process_.stacks->threads) {
            if (&thread != &leader && traits_of(thread).python && !users_frames(thread).empty() &&
                shown++ < max_shown)
                verdict_.details.push_back(
                    {Detail::other_thread, {.value = path_of(thread), .count = thread.tid}});
        }
    }

    void add_kernel(const ThreadStack& thread) {
        if (const std::string kernel = own_kernel(process_); !kernel.empty()) {
            verdict_.details.push_back({Detail::runs_kernel, {.who = who_, .name = kernel}});
            verdict_.next = {{Detail::fix_kernel, {.who = who_}}};
        } else if (known_wait(thread) == KnownWait::cuda && verdict_.stall_class != StallClass::working &&
                   verdict_.cause != Cause::rank_frozen) {
            // What holds a rank that waits for its GPU is not at the line where it waits.
            std::erase_if(verdict_.next,
                          [](const Detail& advice) { return advice.kind == Detail::find_branch; });
            verdict_.next.push_back({Detail::name_kernel, {.who = who_}});
        }
    }

    /// An error that other ranks have survived too is part of the program's ordinary course.
    const ProgramError* error_of_its_own() const {
        if (verdict_.cause != Cause::collective_mismatch && verdict_.cause != Cause::deadlock &&
            !(process_.exit && process_.exit->status == 0))
            return nullptr;
        for (auto error = process_.survived_errors.rbegin(); error != process_.survived_errors.rend();
             ++error) {
            const auto has_it = [&](ProcRef id) {
                return std::ranges::count(job_.process(id).survived_errors, error->frames,
                                          &ProgramError::frames) != 0;
            };
            if (2 * std::ranges::count_if(job_.ranks(), has_it) <= std::ssize(job_.ranks()) &&
                !place_of(error->frames).empty())
                return &*error;
        }
        return nullptr;
    }

    void add_error(Detail::Kind kind, const ProgramError& error, Detail::Kind advice) {
        const CallPlace at = call_place(error.frames);
        verdict_.details.push_back(
            {kind, {.who = who_, .site = {.called = {.path = at.path}}, .value = error.text}});
        // An exception that follows a mismatch is most likely its effect, as DDP's for unused parameters is.
        if (kind == Detail::raised && verdict_.cause == Cause::collective_mismatch && !verdict_.next.empty())
            return;
        // A rank that has gone on to wait for a lock, a file or a server had only logged its exception.
        if (is_held_elsewhere_ && !error.ended_thread) return;
        if (!at.place.empty()) verdict_.place = at.place;
        verdict_.next = {{advice, {.who = who_, .place = at.place}}};
    }

    const JobView& job_;
    const Process& process_;
    RankIds who_;
    Verdict& verdict_;
    bool is_held_elsewhere_ = false;  ///< It is in a wait that no exception of its own explains.
};

}  // namespace

void explain_culprit(const JobView& job, Verdict& verdict) {
    using enum Cause;
    constexpr std::array about_the_program{rank_missing,        rank_behind, rank_frozen, rank_died,
                                           collective_mismatch, deadlock,    job_stalled};
    // Where all ranks stand still alike, the first stands for them.
    const RankIds& named = verdict.subject.who.empty() && verdict.cause == job_stalled
                               ? verdict.subject.others
                               : verdict.subject.who;
    if (std::ranges::count(about_the_program, verdict.cause) == 0 || named.empty() || !named.front().process)
        return;
    Explanation explanation(job, static_cast<ProcRef>(named.front().process.value_or(0)), verdict);
    const bool is_elsewhere = verdict.cause != collective_mismatch && verdict.cause != deadlock;
    if (verdict.cause != rank_died && is_elsewhere) explanation.add_what_it_waits_for();
    if (verdict.cause != job_stalled) explanation.add_closing();
    explanation.add_errors();
}

}  // namespace nccl_diag
