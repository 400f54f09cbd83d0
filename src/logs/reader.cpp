#include "logs/reader.h"

#include <fmt/core.h>

#include "logs/assemble/parse_state.h"
#include "logs/fast_path.h"
#include "logs/formats/reading.h"
#include "util/format.h"

namespace nccl_diag {
namespace {

using namespace logs;

enum class Format { text, pickle, json_dump, topology, saved_step, other_archive, other };

Format format_of(std::string_view head) {
    using namespace std::string_view_literals;
    const bool recorder = has_any(
        head, {"entries", "pg_config", "pg_status", "nccl_comm_state", "profiling_name", "seq_id", "frames"});
    if (head.size() > 2 && head[0] == '\x80' && head[1] >= 2 && head[1] <= 5)
        return recorder ? Format::pickle : Format::other;
    for (const std::string_view magic : {"PK\x03\x04"sv, "\xfd\x37zXZ"sv, "BZh9"sv, "7z\xbc\xaf"sv}) {
        if (head.starts_with(magic)) return Format::other_archive;
    }
    if (head.size() > 262 && head.substr(257, 5) == "ustar") return Format::other_archive;
    if (begins(head, "\177ELF", "\x89PNG", "\x93NUMPY")) return Format::other;
    // RAS answers "OK" to each command before its report, and people copy the command's line with it.
    const std::size_t brace = head.substr(0, 128).find('{');
    const bool json = brace != std::string_view::npos &&
                      (brace < 4 || has(head.substr(0, brace), "OK") || brace == head.find('\n') + 1);
    if (json && brace < 4 && has(head, "\"format\":") && has(head, "\"step\":") && has(head, "\"now\":"))
        return Format::saved_step;
    if (json &&
        has_any(head, {"\"communicators_count\"", "\"entries\"", "\"pg_config\"", "\"nccl_comm_state\""}))
        return Format::json_dump;
    return has(head.substr(0, 256), "<system version=") ? Format::topology : Format::text;
}

/// A job's folder also holds its code, its data and its checkpoints, which need not even be opened.
bool is_code_or_data(std::string_view path) {
    constexpr std::array endings{".ipynb", ".py", ".sh",   ".sbatch", ".c",   ".cc",  ".cpp",        ".cu",
                                 ".h",     ".md", ".html", ".yaml",   ".yml", ".csv", ".safetensors"};
    return std::ranges::any_of(endings, [&](const char* ending) { return path.ends_with(ending); });
}

/// For a file that is no dump: whether it is other JSON, or binary data.
bool is_no_log(std::string_view path, std::string_view head) {
    const auto controls =
        std::ranges::count_if(head, [](char letter) { return letter > 0 && letter < '\t'; });
    return path.ends_with(".json") || path.ends_with(".jsonl") || controls > std::ssize(head) / 64;
}

void read_dump(ParseState& parsed, Format format, const std::string& bytes) {
    if (format == Format::topology) return read_topology(parsed, bytes);
    const Values values = format == Format::pickle
                              ? parse_pickle(bytes)
                              : parse_json(std::string_view(bytes).substr(bytes.find('{')));
    const Value root(values);
    if (root["communicators"].exists()) return read_ras_json(parsed, root);
    read_flight_record(parsed, root);
}

void read_text(ParseState& parsed, ByteSource& source, const LogReader::Listener& listener) {
    JobLog log(parsed, [&] { listener.progress(source.consumed()); });
    const std::string name = parsed.files.back();
    try {
        read_lines_fast(source, log);
    } catch (const UnreadableInput& error) {
        parsed.input_skipped = true;
        parsed.lines_missing = parsed.lines_missing || log.state.last_process >= 0;
        listener.problem(fmt::format("{}: {}; only what came before was read", name, error.what()));
    }
    log.finish();
    if (log.long_lines != 0) {
        listener.problem(fmt::format("{}:{}: skipped {} longer than {} MiB, the limit for a line", name,
                                     log.first_long_line, count_text(log.long_lines, "line"),
                                     max_log_line_length >> 20));
    }
    if (log.too_many_processes)
        listener.problem(fmt::format("{}: skipped the processes after the first {}, which is the limit", name,
                                     max_logged_ranks));
}

/// Slurm's default names: "slurm-4211.out".
void read_job_id_in_name(ParseState& parsed, std::string_view path) {
    const std::string_view id = until(after(path.substr(path.rfind('/') + 1), "slurm-"), ".-");
    if (!leading_int(id)) return;
    if (parsed.step.empty()) parsed.step = id;
    if (parsed.job_ids.size() < 8 && !has(id, "_")) parsed.job_ids.emplace(id);
}

}  // namespace

LogReader::LogReader(Listener listener)
    : listener_(std::move(listener)), parsed_(std::make_unique<ParseState>()) {}

LogReader::~LogReader() = default;

bool LogReader::read(const std::string& path, bool found) {
    if (found && is_code_or_data(path)) return false;
    const std::string name = path == "-" ? "stdin" : path;
    const std::size_t files = parsed_->files.size();
    try {
        const auto source = open_input(path);
        const Format format = format_of(source->peek(4096));
        const bool unwanted =
            format == Format::other || format == Format::other_archive || format == Format::saved_step;
        if (found && (unwanted || (format == Format::text && is_no_log(path, source->peek(4096)))))
            return false;
        if (format == Format::other)
            throw UnreadableInput("it is neither a log nor a flight recorder's dump");
        if (format == Format::saved_step)
            throw UnreadableInput(
                "it is a step's evidence, which is read only as evidence.json or evidence.json.zst");
        if (unwanted)
            throw UnreadableInput("only gzip and zstd of one file are read; unpack it and name the folder");
        parsed_->files.push_back(name);
        if (format == Format::text) {
            read_job_id_in_name(*parsed_, name);
            read_text(*parsed_, *source, listener_);
        } else {
            read_dump(*parsed_, format, source->read_all(max_dump_size));
        }
        return true;
    } catch (const UnreadableInput& error) {
        // A file that failed after it was listed is a dump, whose loss leaves no rank's lines missing.
        parsed_->input_skipped = parsed_->input_skipped || parsed_->files.size() == files;
        parsed_->files.resize(files);
        listener_.problem(fmt::format("{}: skipped: {}", name, error.what()));
        return false;
    }
}

void LogReader::read_line(const std::string& source, std::string_view text) {
    parsed_->files.push_back(source);
    const std::vector<Quote> last_lines = parsed_->last_lines;
    JobLog log(*parsed_, {});
    log.line(text, 0, false);
    log.finish();
    parsed_->last_lines = last_lines;
}

Evidence LogReader::finish() {
    // Where a job has a file for each node or rank, a skipped one may be why some ranks are silent.
    const auto& processes = parsed_->processes;
    if (parsed_->input_skipped && !processes.empty() && processes.front().file != processes.back().file)
        parsed_->lines_missing = true;
    if (parsed_->job_ids.size() > 1 && parsed_->files.size() > 1) {
        parsed_->lines_missing = true;
        parsed_->step.clear();
        listener_.problem(
            fmt::format("these files are of jobs {}, and were read as one; name one job's, or use --summary",
                        list_text({parsed_->job_ids.begin(), parsed_->job_ids.end()})));
    }
    return assemble(*parsed_);
}

}  // namespace nccl_diag
