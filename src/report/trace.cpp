#include "report/trace.h"

#include <fmt/core.h>

#include <cmath>
#include <map>

#include "diagnose/slow/rank_times.h"
#include "evidence/fields.h"
#include "evidence/names.h"
#include "stacks/call_paths.h"
#include "util/json.h"

namespace nccl_diag {
namespace {

class TraceWriter {
  public:
    explicit TraceWriter(Moment now) : now_(now) {}

    void add_rank(const RankProcess& proc, const std::vector<TimedCall>& calls) {
        ++process_;
        tracks_.clear();
        const std::string name =
            proc.rank ? fmt::format("rank {}", *proc.rank) : fmt::format("pid {}", proc.process->pid);
        add({{"ph", "M"},
             {"name", "process_name"},
             {"args", {{"name", fmt::format("{} on {}", name, proc.host())}}}});
        add({{"ph", "M"}, {"name", "process_sort_index"}, {"args", {{"sort_index", process_}}}});
        for (const TimedCall& call : calls) {
            OrderedJson arguments = OrderedJson::object();
            const Communicator* comm =
                call.kind < CallKind::graph ? communicator_by_low_bits(*proc.process, call.serial) : nullptr;
            if (call.kind < CallKind::graph) arguments["bytes"] = call.bytes;
            if (comm != nullptr) arguments["communicator"] = name_of(*comm);
            if (is_p2p(call.kind)) arguments["peer"] = call.peer;
            if (const std::string path = call_path(call_site(*proc.process, call.site)); !path.empty())
                arguments["called at"] = path;
            const bool unfinished = call.seconds == 0 && &call == &calls.back();
            if (unfinished) arguments["unfinished"] = true;
            const Moment until =
                unfinished ? (proc.process->exit ? proc.process->exit->at : now_) : call.at + call.seconds;
            add_slice("host", call.kind, call.at, until, arguments);
            if (call.gpu_at)
                add_slice("GPU" + (comm != nullptr ? ", " + name_of(*comm) : ""), call.kind, *call.gpu_at,
                          *call.gpu_at + call.gpu_seconds, arguments);
        }
    }

    std::string finish() { return std::move(text_) + "\n]}\n"; }

  private:
    struct Track {
        int number = 0;
        std::int64_t free_at = INT64_MIN;
    };

    void add(OrderedJson event) {
        event["pid"] = process_;
        text_ += (text_.ends_with('[') ? "\n" : ",\n") +
                 event.dump(-1, ' ', true, OrderedJson::error_handler_t::replace);
    }

    /// Slices on one track must not overlap, so the calls of a second thread go on a track of their own.
    void add_slice(const std::string& name, CallKind kind, Moment from, Moment until,
                   const OrderedJson& arguments) {
        const auto microseconds = [](Moment moment) {
            return std::llround(std::clamp(moment.seconds, 0.0, 1e9) * 1e6);
        };
        const std::int64_t begin = microseconds(from);
        std::vector<Track>& alike = tracks_[name];
        auto track = std::ranges::find_if(alike, [&](const Track& one) { return one.free_at <= begin; });
        if (track == alike.end()) {
            track = alike.insert(alike.end(), {.number = ++last_thread_});
            add({{"ph", "M"}, {"name", "thread_name"}, {"tid", track->number}, {"args", {{"name", name}}}});
        }
        track->free_at = std::max<std::int64_t>(begin, microseconds(until));
        add({{"ph", "X"},
             {"name", enum_name(kind)},
             {"tid", track->number},
             {"ts", begin},
             {"dur", track->free_at - begin},
             {"args", arguments}});
    }

    Moment now_;
    std::string text_{trace_start};
    int process_ = 0;
    int last_thread_ = 10'000'000;  ///< Perfetto takes a thread whose id is a process's for its main thread.
    std::map<std::string, std::vector<Track>> tracks_;
};

}  // namespace

bool has_trace(const Evidence& evidence) {
    return std::ranges::any_of(evidence.tasks, [](const Task& task) {
        return std::ranges::any_of(task.traces, [](const CallTrace& trace) { return !trace.calls.empty(); });
    });
}

std::string chrome_trace(const Evidence& evidence) {
    TraceWriter writer(evidence.now);
    for (const RankProcess& proc : roster_of(evidence)) {
        const auto trace = std::ranges::find(proc.task->traces, proc.process->pid, &CallTrace::pid);
        if (trace != proc.task->traces.end()) writer.add_rank(proc, trace->calls);
    }
    return writer.finish();
}

}  // namespace nccl_diag
