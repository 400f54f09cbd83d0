#include <utility>

#include "events/kernel_log.h"
#include "events/nccl_events.h"
#include "logs/formats/reading.h"

namespace nccl_diag::logs {
namespace {

Sign sign_of_warning(const Event& event, std::string_view message) {
    if (has(message, "Got completion") || (has(message, "NET/OFI") && has(message, "completed with error")))
        return Sign::link_failed;
    if (event.kind == EventKind::connect_failed)
        return has(message, "retrying") ? Sign::connect_retried : Sign::connect_failed;
    if (event.kind == EventKind::peer_closed || has(message, "Socket recv failed")) return Sign::peer_lost;
    if (event.kind == EventKind::rdma_error) return Sign::adapter_failed;
    if (has(message, "NET/OFI") &&
        has_any(message, {"Unable to register", "Unable to insert", "Unable to post", "Couldn't open"}))
        return Sign::adapter_failed;
    if (event.kind == EventKind::port_down) return Sign::port_down;
    if (has_any(message, {"Call to recv", "Call to send"}) && has_any(message, {"timed out", "No route"}))
        return Sign::connect_failed;
    if (has(message, "Bootstrap Root :")) return Sign::init_refused;
    if (has_any(message, {"essage truncated", "collective mismatch", "Mismatched collective"}))
        return Sign::operations_differ;
    if (has_any(message, {"open CUDA IPC handle", "failed to peer with", "peer access is not supported",
                          "peer mapping resources", "cudaIpcGetMemHandle failed", "P2P is disabled between"}))
        return Sign::p2p_failed;
    const GpuError error = gpu_error_in_warning(message);
    if (error >= GpuError::unclear) return Sign::gpu_fault;
    if (error == GpuError::out_of_memory) return Sign::gpu_full;
    return error == GpuError::program ? Sign::cuda_failed : Sign::warning;
}

/// Launchers raise these to report the end of a worker, which other lines tell better.
bool reports_an_end(std::string_view name) {
    return has_any(name,
                   {"ChildFailed", "SignalException", "ProcessRaised", "ProcessExited", "CalledProcess"});
}

/// The sign of one that is raised because of what happened to some other process.
std::optional<Sign> sign_passed_on(std::string_view name) {
    if (has_any(name, {"Rendezvous", "DistStore", "DistBackend"})) return Sign::nccl_failed;
    // Programs often catch these, so they excuse only the exit of the process that raised them.
    if (has_any(name, {"RayTask", "RayActor", "ActorDied", "EngineDead", "Cancelled", "BrokenPipe",
                       "ConnectionReset", "ConnectionRefused", "CheckpointException"}))
        return Sign::warning;
    return std::nullopt;
}

void read_exception(LogLine& line, const Groups& groups) {
    if (reports_an_end(groups[1])) return;
    if (const auto sign = sign_passed_on(groups[1])) return line.note({.sign = *sign});
    LineLabels labels = line.labels;
    const std::optional<int> spawned = std::exchange(line.channel().subject.local_rank, {});
    if (spawned && !labels.rank) labels.local_rank = spawned;
    // PyTorch puts the rank before a traceback only from its hook for uncaught exceptions.
    line.note({.sign = Sign::exception,
               .device = std::string(groups[1].substr(0, 64)),
               .code = labels.rank || spawned ? 1 : 0},
              labels);
}

void read_kernel_line(LogLine& line, const Groups&) {
    const auto event = parse_kernel_line(line.text);
    if (!event) return;
    const Sign sign = event->kind == EventKind::gpu_error   ? Sign::gpu_fault
                      : event->kind == EventKind::port_down ? Sign::port_down
                                                            : Sign::adapter_failed;
    line.note({.sign = sign, .quote = line.quote(event->text), .device = event->device, .code = event->code},
              {.channel = line.labels.channel}, true);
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
    const Channel& channel = line.channel();
    const int index = channel.labelled && channel.processes.size() == 1 ? channel.processes.front()
                                                                        : line.state.last_process;
    if (index < 0) return;
    LoggedProcess& logged = line.parsed.processes[index];
    if (logged.channel != line.labels.channel || logged.key_lines.version.line != 0) return;
    logged.process.log.version = version;
    logged.key_lines.version = quote;
    logged.version_assumed = false;
}

constexpr auto rules_of_kernel = std::to_array<LineRule>({
    {R"(NVRM: |nvidia-nvswitch|amdgpu [0-9a-f]+:|mlx5_core [0-9a-f]+:)", read_kernel_line},
    {R"([Oo]ut of memory: Kill(?:ed)? process (\d+))",
     [](LogLine& line, const Groups& groups) {
         line.note({.sign = Sign::out_of_memory},
                   {.channel = line.labels.channel, .pid = groups.number(1).value_or(0)}, true);
     }},
});

constexpr auto rules_of_errors = std::to_array<LineRule>({
    {R"((?:Last error|NCCL Last Error):\s*$)",
     [](LogLine& line, const Groups&) {
         line.channel().awaiting_error.insert(line.labels.rank.value_or(-1));
     }},
    {R"((?:CL WARN|Last error:|NCCL Last Error:(?:\\n)?) *(\S.*))",
     [](LogLine& line, const Groups& groups) { note_nccl_message(line, groups[1]); }},
    {R"(^\s*((?:(?:ncclOsS|cryptS|s)ocket[A-Z]\w+|ncclSocket\w+|NET/\w+ ?|Net |Bootstrap (?:Root )?): |Duplicate GPU detected|Cuda failure|HIP failure|Call to ibv_|Message truncated|Error while \w+ shared memory).*)",
     [](LogLine& line, const Groups& groups) {
         if (!has(groups[0], " Using ") && !has(groups[0], "No device found"))
             note_nccl_message(line, groups[0]);
     }},
    {R"((?:Error|exception|what\(\)): +.*(?:CUDA|HIP) (?:driver )?error: (.*))",
     [](LogLine& line, const Groups& groups) { note_cuda_error(line, groups[1], Sign::exception); }},
    {R"(Unable to determine the device handle for GPU|Memory access fault by GPU node|GPU Hang$)",
     [](LogLine& line, const Groups& groups) { note_cuda_error(line, groups[0], Sign::exception); }},
    {R"(ncclRemoteError|remote process exited or there was a network error)",
     [](LogLine& line, const Groups&) { line.note({.sign = Sign::peer_lost}); }},
    {R"(nccl(?:System|Internal|UnhandledCuda)Error|ncclInvalid(?:Usage|Argument)|NCCL [Ee]rror(?::| in| \d)|NCCL communicator was aborted|NCCL operation .* failed|nccl[A-Z]\w+\(.*\) failed|[Ff]ailed[:,] NCCL error)",
     [](LogLine& line, const Groups&) { line.note({.sign = Sign::nccl_failed}); }},
    {R"(^\s*(?:[a-z][\w-]*: )?(?:ERROR \d\d-\d\d \S+ \S+ )?((?:\w+\.)*\w*(?:Error|Exception))(?:: |$))",
     read_exception},
    {R"(^[NR]CCL version (?:: )?(\d+\.\d+\.\d+\S*))", read_banner},
    {R"(^(?:\++ )?(?:export |declare -x )?((?:TORCH_)?[NR]CCL_\w+)=["']?([^\s"']*)["']?$)", read_setting},
    {R"(torch[./]distributed[./](?:run|elastic|launch)|torch/multiprocessing/spawn|\[launch\.py:\d+:main\]|accelerate/commands/launch)",
     [](LogLine& line, const Groups&) { line.parsed.spawns_workers = true; }},
});

}  // namespace

void note_nccl_message(const LogLine& line, std::string_view message, bool warning) {
    const auto event = event_of(message, warning, {});
    if (!event) return;
    line.note({.sign = sign_of_warning(*event, message),
               .quote = line.quote(message),
               .peer = event->peer,
               .device = event->device,
               .from_nccl = true,
               .code = event->code});
}

void note_cuda_error(const LogLine& line, std::string_view words, Sign otherwise) {
    const GpuError error = gpu_error_in(words);
    const bool full = error == GpuError::out_of_memory;
    // Unlike the others, this one leaves the GPU usable, so a program may catch it and go on.
    const bool may_be_caught = full && !line.labels.rank && !has(line.text, "what()");
    const Sign sign = error >= GpuError::unclear               ? Sign::gpu_fault
                      : full && otherwise == Sign::cuda_failed ? Sign::gpu_full
                                                               : otherwise;
    line.note(
        {.sign = sign,
         .quote = line.quote(line.text.substr(line.text.rfind("] ", words.data() - line.text.data()) + 1)),
         .code = sign == Sign::exception && !may_be_caught ? 1 : 0});
}

LineRules kernel_rules() {
    return rules_of_kernel;
}

LineRules error_rules() {
    return rules_of_errors;
}

}  // namespace nccl_diag::logs
