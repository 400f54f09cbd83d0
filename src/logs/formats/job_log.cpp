#include "logs/formats/job_log.h"

#include <utility>

namespace nccl_diag::logs {
namespace {

constexpr std::size_t no_place = std::string_view::npos;
constexpr int max_pieces = 16;
constexpr std::size_t max_piece_length = 4096;
constexpr std::size_t max_key_line_length = 200;
constexpr std::size_t max_logged_settings = 32;

/// Where PyTorch has written into the middle of another's line.
std::size_t foreign_start(std::string_view text) {
    for (std::size_t at = text.find('[', 1); at != no_place; at = text.find('[', at + 1)) {
        const std::string_view rest = text.substr(at + 1, 16);
        if (rest.starts_with("rank") && leading_int(rest.substr(4)) && has(rest, "]:")) return at;
    }
    return no_place;
}

/// Where NCCL's message ends and another's begins.
std::size_t end_of_message(std::string_view message) {
    if (!may_be_spliced(message)) return no_place;
    std::size_t end = foreign_start(message);
    for (const std::string_view mark : {"[E ", "[W ", "srun: ", "slurmstepd", "Traceback (most"}) {
        end = std::min(end, message.find(mark));
    }
    if (const auto next = parse_nccl_line(message); next && !next->host.empty()) {
        const std::size_t stamp = next->lead_in.ends_with("] ") ? next->lead_in.rfind('[') : no_place;
        end = std::min({end, stamp, next->lead_in.size()});
    }
    return end;
}

/// The labels of a whole stream hold for whatever is spliced into its lines.
Prefixes outer_part(Prefixes prefixes) {
    prefixes.rank.reset();
    prefixes.time.reset();
    return prefixes;
}

/// Reads "[0]eth0:10.0.0.1<0> [1]docker0:172.17.0.1<0>".
void add_interfaces(LoggedProcess& logged, std::string_view list) {
    for (; has(list, "<") && logged.interfaces.size() < 8; list = after(list, "<")) {
        std::string_view entry = until(list, "<");
        entry = until(entry.substr(entry.find_last_of("] ") + 1), "%");
        const auto colon = has(entry.substr(entry.rfind(':') + 1), ".") ? entry.rfind(':') : entry.find(':');
        if (colon == no_place || entry.size() > 80) continue;
        const Interface found{std::string(entry.substr(0, colon)), std::string(entry.substr(colon + 1))};
        if (std::ranges::count(logged.interfaces, found) == 0) logged.interfaces.push_back(found);
    }
}

void add_setting(Process& process, std::string_view message) {
    const std::string_view name = until(message, " ");
    std::string_view value = message.substr(name.size());
    if (!value.starts_with(" set by environment to ") && !value.starts_with(" set to ")) return;
    value = after(value, " to ");
    if (value.ends_with('.')) value.remove_suffix(1);
    if (process.environment.size() < max_logged_settings)
        process.environment[std::string(name.substr(0, 64))] = value.substr(0, 128);
}

void set_text(Piece& piece, std::string_view text) {
    while (!text.empty() && (text.back() == ' ' || text.back() == '\t'))
        text.remove_suffix(1);
    piece.text = text;
    piece.shape = shape_of(text);
}

Piece piece_of(std::string_view text, const Prefixes& prefixes) {
    Piece piece{prefixes};
    set_text(piece, text);
    return piece;
}

}  // namespace

[[gnu::flatten]] bool read_only_piece(std::string_view text, Piece& piece) {
    take_prefixes(text, piece.prefixes);
    if (text.size() > max_piece_length || foreign_start(text) != no_place) return false;
    set_text(piece, text);
    return true;
}

bool may_be_spliced(std::string_view message) {
    for (std::size_t at = message.find(':'); at != no_place; at = message.find(':', at + 1)) {
        const std::string_view before = message.substr(0, at);
        const bool in_number = at + 1 < message.size() && is_digit(message[at + 1]);
        if (in_number || before.ends_with(']') || before.ends_with(')') || before.ends_with("srun") ||
            before.ends_with("error"))
            return true;
    }
    return false;
}

/// Writers that share a file cut into each other's lines, so a line may hold several pieces: other text,
/// a message of NCCL's, and then again either.
void JobLog::take(std::string_view text, std::optional<NcclLine> nccl, std::uint64_t number, bool cut,
                  int known) {
    number_ = number;
    Prefixes outer;
    for (int piece = 0; piece < max_pieces && !text.empty(); ++piece) {
        if (piece > 0) nccl = parse_nccl_line(text);
        if (!nccl || nccl->host.empty()) return take_other(text, outer, cut);
        const int index =
            piece == 0 && known >= 0 ? known : parsed.process_index(nccl->host, nccl->pid, number_);
        if (index < 0) {
            too_many_processes = parsed.lines_missing = true;
            return;
        }
        if (before_process) before_process(index);
        LoggedProcess& logged = parsed.processes[index];
        if (logged.file == parsed.file()) logged.last_line = number_;
        state.last_process = index;

        Prefixes prefixes = outer;
        std::string_view before = nccl->lead_in;
        take_prefixes(before, prefixes);
        // PyTorch never labels NCCL's lines, so this is torchrun's number within the node.
        if (prefixes.rank && nccl->lead_in.ends_with("]:"))
            prefixes.local_rank = std::exchange(prefixes.rank, {});
        outer = outer_part(prefixes);
        if (nccl->level != NcclLine::Level::info || !is_usual_label(nccl->lead_in, logged.label_length)) {
            if (!trimmed(before).empty()) take_other(before, prefixes, true);
            logged.label_length = static_cast<int>(nccl->lead_in.size());
        }
        const std::string_view message = nccl->message;
        const std::size_t end = std::min(end_of_message(message.substr(0, max_piece_length)), message.size());
        nccl->message = trimmed(message.substr(0, end));
        take_nccl(*nccl, index, prefixes, {nccl->host.data(), message.data() + end},
                  cut || end != message.size());
        text = message.substr(end);
    }
}

void JobLog::mark_key_lines(LoggedProcess& logged, std::string_view message, bool progress) const {
    const auto put = [&](Quote& quote) {
        if (quote.file.empty() || parsed.files.size() > 1) quote.file = parsed.files.back();
        quote.line = number_;
        quote.text = message.substr(0, max_key_line_length);
    };
    KeyLines& marks = logged.key_lines;
    if (progress) put(marks.progress);
    if (message.substr(1).starts_with("CCL version")) put(marks.version);
    if (begins(message, "Bootstrap") && has(message, "Using ")) put(marks.interface);
    if (begins(message, "Using network") || (marks.network.line == 0 && has(message, "via NET/")))
        put(marks.network);
}

void JobLog::take_time(const NcclLine& line, const Prefixes& prefixes) {
    if (!prefixes.time) return;
    parsed.saw_time(*prefixes.time);
    if (line.level != NcclLine::Level::info) return;
    parsed.init_is_timed = true;
    if (!lacks_year(*prefixes.time)) latest_time_ = prefixes.time;
}

/// `shown` is the message with its host and level. Connections, calls and a large job's later inits come in
/// millions, so they are left out of the process's tail, and their stamps count only if they bring news.
void JobLog::take_nccl(const NcclLine& line, int index, const Prefixes& prefixes, std::string_view shown,
                       bool cut) {
    LoggedProcess& logged = parsed.processes[index];
    InitStage& stage = logged.process.log.stage;
    const std::string_view message = line.message;
    if (logged.stream < 0) {
        parsed.join(index, parsed.stream_of(prefixes));
        if (prefixes.time) parsed.saw_time(*prefixes.time);
    }
    if (stands_for_many(message)) parsed.lines_missing = true;
    const bool info = line.level == NcclLine::Level::info;
    const bool later_init = info && logged.finished_init && parsed.is_large_job();
    if (info && !route_in(message).empty()) {
        if (later_init) stage = std::max(stage, InitStage::connecting);
        if (!cut) take_facts(line, logged, prefixes);
        return;
    }
    if (info && is_call(message))
        return cut ? parsed.calls.distrust() : parsed.calls.count(logged.calls, message, number_);
    if (later_init && !is_retry(message) && follow_later_init(message, stage)) return;

    take_time(line, prefixes);
    if (!later_init) parsed.add_to_tail(logged, shown);
    if (line.level == NcclLine::Level::attention) return;
    if (line.level == NcclLine::Level::warn || is_retry(message)) {
        LogLine warning(parsed, state, message, number_, prefixes.time);
        warning.labels.process = index;
        add_nccl_message(warning, message, !info, line.source());
        logged.has_warned = !info;
        state.output.add_last(shown, number_, prefixes.time);
        logged.finished_init = false;
        logged.lost_peer = logged.lost_peer || has_any(message, {"closed by remote", "reset by peer"});
        return;
    }
    // "init.cc:1196 -> 2" is a step of the way on which NCCL returns an error to its caller.
    if (logged.has_warned && begins(message, "init.cc:", "group.cc:", "enqueue.cc:") &&
        has(message, " -> ")) {
        logged.has_warned = false;
        logged.failed_at = number_;
    }
    // NCCL prints its bootstrap timings even as it gives up on the rendezvous.
    if (logged.lost_peer && begins(message, "Bootstrap timings")) return;
    // A message that was cut short may end in half a name, which would pass for another name.
    const bool named = message == "Using network Socket" || message == "Using network IB";
    if (cut && !named && has_any(message, {" via ", "Using ", " version ", " set ", "Version "})) return;
    Process& process = logged.process;
    if (process.log.version.empty() && parsed.banners.size() == 1) {
        process.log.version = parsed.banners.begin()->first;
        logged.version_assumed = true;
    }
    take_facts(line, logged, prefixes);
    if (message.ends_with("Init COMPLETE") || message.ends_with("Destroy COMPLETE") ||
        begins(message, "Connected all"))
        logged.succeeded_at = number_;
    if (message.ends_with("Init COMPLETE")) logged.finished_init = true;
    if (begins(message, "NCCL_") || begins(message, "RCCL_")) add_setting(process, message);
    if (begins(message, "NCCL version")) logged.version_assumed = false;
    if (begins(message, "Bootstrap", "NET/Socket : Using", "NET/IB : Using"))
        add_interfaces(logged, after(message, "Using "));
}

/// Applies a message as the agent would have done live, and remembers the line if it changed anything.
void JobLog::take_facts(const NcclLine& line, LoggedProcess& logged, const Prefixes& prefixes) {
    Process& process = logged.process;
    const bool milestone = line.message.ends_with("START") || line.message.ends_with("COMPLETE");
    if (milestone) parsed.trim_communicators(logged);
    const std::size_t known = process.communicators.size();
    const InitStage stage = process.log.stage;
    const auto time = prefixes.time && !lacks_year(*prefixes.time) ? prefixes.time : latest_time_;
    // Without stamps, lines still have an order.
    if (!absorb_nccl_line(process, line, {time.value_or(static_cast<Seconds>(number_) * 1e-9)})) return;
    take_time(line, prefixes);
    mark_key_lines(logged, line.message, milestone || stage != process.log.stage);
    if (process.communicators.size() > known)
        parsed.calls.open(logged.calls, process, process.communicators.back());
}

void JobLog::take_other(std::string_view text, Prefixes prefixes, bool cut) {
    for (int piece = 0; piece < max_pieces && !text.empty(); ++piece) {
        take_prefixes(text, prefixes);
        const std::size_t end = std::min(foreign_start(text), text.size());
        const std::string_view own = text.substr(0, end);
        // A message that was written into a progress bar stands at the end of it.
        if (own.size() > max_piece_length)
            take_piece(piece_of(own.substr(0, max_piece_length), prefixes), number_, true);
        take_piece(piece_of(own.substr(end - std::min(end, max_piece_length)), prefixes), number_,
                   cut || end != text.size());
        text.remove_prefix(end);
        prefixes = outer_part(prefixes);
    }
}

void JobLog::take_piece(const Piece& piece, std::uint64_t number, bool cut) {
    const auto& [prefixes, text, shape] = piece;
    if (text.empty()) return;
    number_ = number;
    LogLine line(parsed, state, text, number_, prefixes.time);
    line.labels.stream = parsed.stream_of(prefixes);
    OutputStream& stream = line.stream();
    if (prefixes.rank && *prefixes.rank < max_logged_ranks) {
        line.labels.rank = prefixes.rank;
        note_program(line);
        if (std::exchange(stream.last_rank, *prefixes.rank) != *prefixes.rank) {
            if (stream.ranks.size() < 2) stream.ranks.insert(*prefixes.rank);
            parsed.saw_rank(*prefixes.rank);
        }
    }
    if (stands_for_many(text)) parsed.lines_missing = true;
    // These are halves of NCCL's lines that were broken in two, so a call or an init's start has been lost.
    const bool is_new =
        std::exchange(parsed.shapes_seen[(shape >> 32) % parsed.shapes_seen.size()], shape) != shape;
    if ((is_new && has_any(text, {" datatype ", "] stream "})) || (cut && has(text, "] N")))
        parsed.calls.distrust();
    if (ends(text, "Init START")) parsed.lines_missing = true;
    if (stream.labelled && stream.processes.size() == 1 && !begins(text, "frame #"))
        parsed.add_to_tail(parsed.processes[stream.processes.front()], text);

    const bool awaited =
        !stream.awaiting_error.empty() && stream.awaiting_error.erase(prefixes.rank.value_or(-1)) != 0;
    state.output.add_last(text, number_, prefixes.time);
    const std::optional<Traceback> traceback = state.tracebacks.take(line.writer(), text);
    if (traceback && traceback->is_ignored) return;
    if (traceback) line.traceback = &*traceback;
    const bool may_be_nccls = awaited && !begins(text, "Exception raised", "Traceback");
    if (!apply_first_rule(line, shape, !traceback && !may_be_nccls)) {
        if (traceback) {
            add_exception(line, exception_class(text));
        } else if (may_be_nccls) {
            add_nccl_message(line, text);
        } else {
            state.output.add_other(text, number_);
        }
    }
    // The system's log reaches back to before the job, so its stamps do not count as the job's.
    if (prefixes.time && !prefixes.of_system) parsed.saw_time(*prefixes.time);
}

}  // namespace nccl_diag::logs
