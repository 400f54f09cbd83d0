#include <utility>

#include "events/classify.h"
#include "events/kernel_log.h"
#include "logs/formats/reading.h"
#include "stacks/call_paths.h"

namespace nccl_diag::logs {
namespace {

/// Launchers raise these to report the end of a worker, which other lines tell better.
bool reports_an_end(std::string_view name) {
    return has_any(name,
                   {"ChildFailed", "SignalException", "ProcessRaised", "ProcessExited", "CalledProcess"});
}

/// Whether it is raised because of what happened to some other process. Programs often catch these, so they
/// excuse only the exit of the process that raised them.
bool is_passed_on(std::string_view name, std::string_view text) {
    return has_any(name, {"RayActor", "ActorDied", "EngineDead", "Cancelled", "BrokenPipe", "ConnectionReset",
                          "ConnectionRefused", "CheckpointException"}) ||
           has_any(text, {"for root cause", "root cause above", "for the root cause", "stack trace above"});
}

void add_own_failure(const LogLine& line, FaultEvent event) {
    LineLabels labels = line.labels;
    const std::optional<int> spawned = std::exchange(line.stream().subject.local_rank, {});
    if (spawned && !labels.rank) labels.local_rank = spawned;
    if (line.traceback != nullptr) {
        const CallPlace at = call_place(frames_that_matter(line.traceback->frames));
        event.place = at.place;
        event.path = at.path;
        if (line.traceback->is_uncaught) event.code = 1;
    }
    event.inconclusive = line.traceback == nullptr;
    // A program that catches an error often logs it, with a word on what it does next.
    if (event.inconclusive && event.code != 1 &&
        has_any(lower(line.text), {"warning", "caught ", "skipping", "retrying", "ignoring"})) {
        event.survived = true;
        return line.hold_event(std::move(event));
    }
    if (event.code == 1 && line.traceback != nullptr) line.state.program_ended = true;
    // PyTorch puts the rank before a traceback only from its hook for uncaught exceptions.
    if (!labels.rank && !spawned) return line.hold_event(std::move(event));
    event.code = 1;
    line.add_event(std::move(event), labels);
}

void read_exception(LogLine& line, const Groups& groups) {
    add_exception(line, groups[1]);
}

template <Reason reason, int is_fatal>
void read_refusal(LogLine& line, const Groups&) {
    add_own_failure(line, {.kind = FaultKind::exception, .reason = reason, .code = is_fatal});
}

void begin_traceback(LogLine& line, const Groups&) {
    line.state.tracebacks.begin(line.writer());
}

template <bool is_ignored>
void announce_traceback(LogLine& line, const Groups&) {
    line.state.tracebacks.announce(line.writer(), is_ignored);
}

void read_kernel_line(LogLine& line, const Groups&) {
    std::optional<FaultEvent> event = parse_kernel_line(line.text);
    if (!event) return;
    event->quote.line = line.number;
    line.add_event(std::move(*event), {.stream = line.labels.stream}, true);
}

void read_setting(LogLine& line, const Groups& groups) {
    if (line.parsed.settings.size() < 64)
        line.parsed.settings[std::string(groups[1].substr(0, 64))] = groups[2].substr(0, 128);
}

/// It names no process, but follows the first lines of the one that prints it.
void read_banner(LogLine& line, const Groups& groups) {
    const std::string version(groups[1].substr(0, 64));
    const Quote quote{line.parsed.files.back(), line.number, std::string(line.text.substr(0, 128))};
    if (line.parsed.banners.size() < 8) line.parsed.banners.emplace(version, quote);
    const OutputStream& stream = line.stream();
    const int index =
        stream.labelled && stream.processes.size() == 1 ? stream.processes.front() : line.state.last_process;
    if (index < 0) return;
    LoggedProcess& logged = line.parsed.processes[index];
    if (logged.stream != line.labels.stream || logged.key_lines.version.line != 0) return;
    logged.process.log.version = version;
    logged.key_lines.version = quote;
    logged.version_assumed = false;
}

/// Programs often begin this complaint with "rank 3:". Unless it is given to that rank, the rank's exit may
/// be taken for the first failure, since srun can report an exit before it passes on the task's last line.
void read_remote_error(LogLine& line, const Groups& /*unused*/) {
    LineLabels labels = line.labels;
    const std::string start = lower(until(line.text, ":").substr(0, 16));
    const int rank = leading_int(after(start, " ")).value_or(-1);
    if (!labels.rank && rank >= 0 && rank < max_logged_ranks && start == "rank " + std::to_string(rank))
        labels.rank = rank;
    line.add_event({.kind = FaultKind::peer_closed}, labels);
}

}  // namespace

void add_exception(const LogLine& line, std::string_view name) {
    if (reports_an_end(name)) return;
    if (has(name, "DistBackend")) return line.add_event({.kind = FaultKind::nccl_failed});
    if (has(line.text, "actor died unexpectedly")) return line.hold_event({.kind = FaultKind::peer_closed});
    if (is_passed_on(name, line.text)) return line.add_event({.kind = FaultKind::warning});
    // Ray follows its own exception with the frames of the task that raised, and that task's exception.
    if (has(name, "RayTask")) return line.state.tracebacks.announce(line.writer(), false);
    const bool gpu_is_full = has(name, "OutOfMemory")
                                 ? !has(name, "ray.")
                                 : has_any(line.text, {"CUDA out of memory", "HIP out of memory",
                                                       "RESOURCE_EXHAUSTED: Out of memory"});
    add_own_failure(line, {.kind = FaultKind::exception,
                           .reason = gpu_is_full ? std::optional(Reason::out_of_gpu_memory) : std::nullopt,
                           .device = std::string(name.substr(0, 64))});
}

void add_nccl_message(const LogLine& line, std::string_view message, bool warning, std::string_view source) {
    std::optional<FaultEvent> event = classify_nccl_message(message, warning, source);
    if (!event) return;
    event->quote = line.quote(message);
    line.add_event(std::move(*event));
}

void add_cuda_error(const LogLine& line, std::string_view words, FaultKind otherwise) {
    FaultEvent event = classify_gpu_error(words);
    event.quote = line.quote(line.text.substr(line.text.rfind("] ", words.data() - line.text.data()) + 1));
    const bool is_full = event.kind == FaultKind::gpu_full;
    if (otherwise != FaultKind::exception || (!is_full && event.kind != FaultKind::cuda_failed))
        return line.add_event(std::move(event));
    // Unlike the other errors, a full GPU stays usable, so a program may catch that one and go on.
    add_own_failure(line, {.kind = FaultKind::exception,
                           .reason = is_full ? std::optional(Reason::out_of_gpu_memory) : std::nullopt,
                           .quote = event.quote,
                           .code = !is_full || has(line.text, "what()") ? 1 : 0});
}

constinit const LineRules traceback_rules = {
    // SGLang's workers print this, and then end the server.
    {R"( hit an exception: Traceback \(most recent call last\))",
     [](LogLine& line, const Groups& groups) {
         begin_traceback(line, groups);
         announce_traceback<false>(line, groups);
     }},
    {R"(Traceback \(most recent call last\))", begin_traceback},
    {R"(Exception ignored (?:in|on|while)\b)", announce_traceback<true>},
    // multiprocessing and Hydra print these for an exception that ends the process.
    {R"(^Process \S+:$|^Error executing job with overrides)", announce_traceback<false>},
};

constinit const LineRules kernel_rules = {
    {R"(NVRM: |nvidia-nvswitch|amdgpu [0-9a-f]+:|mlx5_core [0-9a-f]+:)", read_kernel_line},
    {R"([Oo]ut of memory: Kill(?:ed)? process (\d+))",
     [](LogLine& line, const Groups& groups) {
         line.add_event({.kind = FaultKind::out_of_memory},
                        {.stream = line.labels.stream, .pid = groups.number(1).value_or(0)}, true);
     }},
};

constinit const LineRules error_rules = {
    {R"((?:Last error|NCCL Last Error):\s*$)",
     [](LogLine& line, const Groups&) {
         line.stream().awaiting_error.insert(line.labels.rank.value_or(-1));
     }},
    {R"((?:CL WARN|Last error:|NCCL Last Error:(?:\\n)?) *(\S.*))",
     [](LogLine& line, const Groups& groups) { add_nccl_message(line, groups[1]); }},
    {R"(^\s*((?:(?:ncclOsS|cryptS|s)ocket[A-Z]\w+|ncclSocket\w+|NET/\w+ ?|Net |Bootstrap (?:Root )?): |Duplicate GPU detected|Cuda failure|HIP failure|Call to ibv_|Message truncated|Error while \w+ shared memory).*)",
     [](LogLine& line, const Groups& groups) {
         if (!has(groups[0], " Using ") && !has(groups[0], "No device found"))
             add_nccl_message(line, groups[0]);
     }},
    {R"((?:Error|exception|what\(\)): +.*(?:CUDA|HIP) (?:driver )?error: (.*))",
     [](LogLine& line, const Groups& groups) { add_cuda_error(line, groups[1], FaultKind::exception); }},
    {R"(Unable to determine the device handle for GPU|Memory access fault by GPU node|GPU Hang$)",
     [](LogLine& line, const Groups& groups) { add_cuda_error(line, groups[0], FaultKind::exception); }},
    {R"(ncclRemoteError|remote process exited or there was a network error)", read_remote_error},
    {R"(nccl(?:System|Internal|UnhandledCuda)Error|ncclInvalid(?:Usage|Argument)|NCCL [Ee]rror(?::| in| \d)|NCCL communicator was aborted|NCCL operation .* failed|nccl[A-Z]\w+\(.*\) failed|[Ff]ailed[:,] NCCL error)",
     note_event<FaultKind::nccl_failed>},
    {R"(^\s*(?:[a-z][\w-]*: )?((?:\w+\.)*\w*(?:Error|Exception))(?:\(\w+\))?(?:: |:?$))", read_exception},
    {R"(^\s*what\(\): +\S)", [](LogLine& line, const Groups&) { add_exception(line, "a C++ exception"); }},
    {R"(^[^\s:]+(?: \w+)?: error: (?:argument |the following arguments |unrecognized arguments|ambiguous option|one of the arguments )|^FATAL Flags parsing error|^Error: (?:No such option|Missing (?:option|argument)|Invalid value for))",
     read_refusal<Reason::bad_arguments, 1>},
    {R"(python[\d.]*: (?:can't open file|No module named|Error while finding module)|: error while loading shared libraries: |error: execve\(\): )",
     read_refusal<Reason::command_failed, 1>},
    {R"(: line \d+: .*: (?:command not found|No such file or directory|Permission denied)$|^srun: error: Unable to (?:create|allocate))",
     read_refusal<Reason::command_failed, 0>},
    {R"(^[NR]CCL version (?:: )?(\d+\.\d+\.\d+\S*))", read_banner},
    {R"(^(?:\++ )?(?:export |declare -x )?((?:TORCH_)?[NR]CCL_\w+)=["']?([^\s"']*)["']?$)", read_setting},
    {R"(torch[./]distributed[./](?:run|elastic|launch)|torch/multiprocessing/spawn|\[launch\.py:\d+:main\]|accelerate/commands/launch)",
     [](LogLine& line, const Groups&) { line.parsed.spawns_workers = true; }},
};

}  // namespace nccl_diag::logs
