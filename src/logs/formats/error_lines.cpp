#include <utility>

#include "events/classify.h"
#include "events/kernel_log.h"
#include "logs/formats/reading.h"

namespace nccl_diag::logs {
namespace {

/// Launchers raise these to report the end of a worker, which other lines tell better.
bool reports_an_end(std::string_view name) {
    return has_any(name,
                   {"ChildFailed", "SignalException", "ProcessRaised", "ProcessExited", "CalledProcess"});
}

/// The kind of an exception that is raised because of what happened to some other process.
std::optional<FaultKind> kind_passed_on(std::string_view name) {
    if (has_any(name, {"Rendezvous", "DistStore", "DistBackend"})) return FaultKind::nccl_failed;
    // Programs often catch these, so they excuse only the exit of the process that raised them.
    if (has_any(name, {"RayTask", "RayActor", "ActorDied", "EngineDead", "Cancelled", "BrokenPipe",
                       "ConnectionReset", "ConnectionRefused", "CheckpointException"}))
        return FaultKind::warning;
    return std::nullopt;
}

void read_exception(LogLine& line, const Groups& groups) {
    if (reports_an_end(groups[1])) return;
    if (const auto kind = kind_passed_on(groups[1])) return line.add_event({.kind = *kind});
    LineLabels labels = line.labels;
    const std::optional<int> spawned = std::exchange(line.stream().subject.local_rank, {});
    if (spawned && !labels.rank) labels.local_rank = spawned;
    // PyTorch puts the rank before a traceback only from its hook for uncaught exceptions.
    line.add_event({.kind = FaultKind::exception,
                    .device = std::string(groups[1].substr(0, 64)),
                    .code = labels.rank || spawned ? 1 : 0},
                   labels);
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

}  // namespace

void add_nccl_message(const LogLine& line, std::string_view message, bool warning) {
    std::optional<FaultEvent> event = classify_nccl_message(message, warning);
    if (!event) return;
    event->quote = line.quote(message);
    line.add_event(std::move(*event));
}

void add_cuda_error(const LogLine& line, std::string_view words, FaultKind otherwise) {
    FaultEvent event = classify_gpu_error(words);
    // Unlike the other errors, a full GPU stays usable, so a program may catch that one and go on.
    const bool may_be_caught =
        event.kind == FaultKind::gpu_full && !line.labels.rank && !has(line.text, "what()");
    const bool of_program = event.kind == FaultKind::gpu_full || event.kind == FaultKind::cuda_failed;
    if (of_program && otherwise == FaultKind::exception)
        event = {.kind = FaultKind::exception, .code = may_be_caught ? 0 : 1};
    event.quote = line.quote(line.text.substr(line.text.rfind("] ", words.data() - line.text.data()) + 1));
    line.add_event(std::move(event));
}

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
    {R"(ncclRemoteError|remote process exited or there was a network error)",
     note_event<FaultKind::peer_closed>},
    {R"(nccl(?:System|Internal|UnhandledCuda)Error|ncclInvalid(?:Usage|Argument)|NCCL [Ee]rror(?::| in| \d)|NCCL communicator was aborted|NCCL operation .* failed|nccl[A-Z]\w+\(.*\) failed|[Ff]ailed[:,] NCCL error)",
     note_event<FaultKind::nccl_failed>},
    {R"(^\s*(?:[a-z][\w-]*: )?(?:ERROR \d\d-\d\d \S+ \S+ )?((?:\w+\.)*\w*(?:Error|Exception))(?:: |$))",
     read_exception},
    {R"(^[NR]CCL version (?:: )?(\d+\.\d+\.\d+\S*))", read_banner},
    {R"(^(?:\++ )?(?:export |declare -x )?((?:TORCH_)?[NR]CCL_\w+)=["']?([^\s"']*)["']?$)", read_setting},
    {R"(torch[./]distributed[./](?:run|elastic|launch)|torch/multiprocessing/spawn|\[launch\.py:\d+:main\]|accelerate/commands/launch)",
     [](LogLine& line, const Groups&) { line.parsed.spawns_workers = true; }},
};

}  // namespace nccl_diag::logs
