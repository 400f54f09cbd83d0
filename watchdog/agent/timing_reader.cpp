#include "agent/timing_reader.h"

#include <sys/mman.h>
#include <unistd.h>

#include <cmath>
#include <map>

#include "agent/poll_set.h"
#include "util/strings.h"

namespace nccl_diag {
namespace {

static_assert(static_cast<int>(CallKind::scatter) == static_cast<int>(ledger::Function::scatter) &&
              static_cast<int>(CallKind::wait) == static_cast<int>(ledger::CallKind::wait));

/// The agent's clock and the processor's, read together.
struct ClockPair {
    Moment at;
    std::uint64_t ticks = 0;

    static ClockPair now() {
        // A reading is taken again if the agent lost its core between the two clocks.
        for (int attempt = 0;; ++attempt) {
            const ClockPair pair{clock_now(), ledger::ticks()};
            if (clock_now() - pair.at < 20e-6 || attempt == 3) return pair;
        }
    }
};

const ClockPair clocks_at_start = ClockPair::now();

class TickClock {
  public:
    std::uint64_t ticks_after(Seconds duration) const {
        return now_.ticks + static_cast<std::uint64_t>(duration / tick_);
    }

    /// The ledger is untrusted, so what makes no sense becomes 0.
    TimedCall to_evidence(const ledger::TimedCall& call) const {
        const auto bounded = [](float number) { return number >= 0 && number < 1e18F ? number : 0; };
        return {.kind = static_cast<CallKind>(std::min(call.kind, ledger::CallKind::wait)),
                .at = now_.at + tick_ * static_cast<double>(static_cast<std::int64_t>(call.at - now_.ticks)),
                .seconds = tick_ * bounded(call.ticks),
                .bytes = static_cast<std::uint64_t>(bounded(call.bytes)),
                .serial = call.serial,
                .peer = static_cast<int>(call.peer),
                .site = call.site};
    }

  private:
    ClockPair now_ = ClockPair::now();
    Seconds tick_ =
        (now_.at - clocks_at_start.at) / static_cast<double>(now_.ticks - clocks_at_start.ticks + 1);
};

/// Whether one of a call site's Python frames is an optimizer's, or clips gradients.
bool is_optimizer_site(const ledger::CallSites& sites, CallSiteId id) {
    if (id == 0 || id >= std::min<std::size_t>(sites.count.get(), ledger::site_capacity)) return false;
    const ledger::CallSite site = sites.sites[id].get();
    if (site.address != 0 || site.text_begin >= site.text_end || site.text_end > sizeof sites.text)
        return false;
    // Lightning runs the whole of a step inside its optimizer, so only the innermost frames count.
    constexpr std::size_t fields_of_inner_frames = 3 * 12;
    Strings fields =
        split_fields(std::string(sites.text + site.text_begin, sites.text + site.text_end - 1), '\0');
    fields.resize(std::min(fields.size(), fields_of_inner_frames));
    const std::string text = join(fields, " ");
    return has_any(text, {"clip_grad", "grad_norm", "/optim/", "/optimizer/"}) &&
           !has_any(text, {"backward", "forward"});
}

}  // namespace

TimingReader::TimingReader(int pid, std::shared_ptr<const ledger::Ledger> shared, Descriptor file)
    : meter(
          pid,
          [sites = &shared->program.call_sites, known = std::map<CallSiteId, bool>()](CallSiteId id) mutable {
              const auto [entry, fresh] = known.try_emplace(id);
              if (fresh) entry->second = is_optimizer_site(*sites, id);
              return entry->second;
          }),
      shared_(std::move(shared)),
      file_(std::move(file)) {}

void TimingReader::read() {
    if (!shared_) return;
    const ledger::Timing& timing = shared_->timing;
    const std::uint64_t gpu_times = timing.gpu_times_so_far.get();
    // The last call may not have returned yet.
    const std::uint64_t calls = timing.calls_so_far.get();
    if (calls <= calls_read_ + 1) return;
    read_up_to(calls - 1);
    gpu_times_read_ = gpu_times - std::min(gpu_times - gpu_times_read_, ledger::gpu_time_count / 8 * 7);
    for (; gpu_times_read_ != gpu_times; ++gpu_times_read_) {
        const GpuTime time = timing.gpu_times[gpu_times_read_ % ledger::gpu_time_count].get();
        if (std::abs(time.began) < 1e6 && time.seconds >= 0 && time.seconds < 1e6) meter.add(time);
    }
    meter.settle(false);
}

void TimingReader::read_up_to(std::uint64_t end) {
    if (end <= calls_read_) return;
    const TickClock clock;
    // The oldest part of a full ring is about to be overwritten. A program that calls so often repeats itself
    // soon, so a small part of its calls will do.
    if (end - calls_read_ > ledger::timed_call_count / 8 * 7)
        calls_read_ = end - ledger::timed_call_count / 4;
    const bool leaves_quarter =
        calls_read_ / (ledger::timed_call_count / 4) != end / (ledger::timed_call_count / 4);
    for (; calls_read_ != end; ++calls_read_) {
        meter.add(calls_read_,
                  clock.to_evidence(shared_->timing.calls[calls_read_ % ledger::timed_call_count].get()));
    }
    // Pages that stayed mapped would count against the agent's memory.
    const auto start = reinterpret_cast<std::uintptr_t>(&shared_->timing) & ~(ledger::page - 1);
    if (leaves_quarter) madvise(reinterpret_cast<void*>(start), sizeof(ledger::Timing), MADV_DONTNEED);
}

void TimingReader::close() {
    if (!shared_) return;
    read();
    read_up_to(shared_->timing.calls_so_far.get());
    meter.settle(true);
    last_trace_ = trace();
    shared_.reset();
    file_.reset();
}

void TimingReader::time_gpu_for(Seconds duration) const {
    const std::uint64_t until = duration > 0 ? TickClock().ticks_after(duration) : 0;
    // If this fails, the profile has only the host's times.
    std::ignore = pwrite(file_.get(), &until, sizeof until,
                         offsetof(ledger::Ledger, timing) + offsetof(ledger::Timing, time_gpu_until));
}

std::vector<TimedCall> TimingReader::trace() const {
    if (!shared_) return last_trace_;
    const TickClock clock;
    const std::uint64_t end = shared_->timing.calls_so_far.get();
    const std::uint64_t first = end - std::min<std::uint64_t>(end, max_traced_calls);
    std::vector<TimedCall> calls;
    for (std::uint64_t number = first; number != end; ++number) {
        calls.push_back(clock.to_evidence(shared_->timing.calls[number % ledger::timed_call_count].get()));
    }
    meter.add_gpu_times(first, calls);
    return calls;
}

}  // namespace nccl_diag
