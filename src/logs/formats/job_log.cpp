#include "logs/formats/job_log.h"

#include <utility>

#include "logs/formats/nccl_communicators.h"
#include "logs/formats/stamps.h"

namespace nccl_diag::logs {
namespace {

constexpr std::size_t no_place = std::string_view::npos;
constexpr int max_pieces = 16;
constexpr std::size_t max_piece_length = 4096;
constexpr std::size_t max_landmark_length = 200;
constexpr std::size_t max_lead_length = 128;
constexpr std::size_t max_routes = 64;
constexpr std::size_t max_logged_settings = 32;

struct RuleSet {
    std::vector<LineRule> rules;
    Patterns patterns;
};

const RuleSet& rule_set() {
    static const RuleSet parsed = [] {
        std::vector<LineRule> rules;
        for (const LineRules some :
             {slurm_rules(), torch_watchdog_rules(), torch_nccl2_rules(), launcher_rules(), nccl_test_rules(),
              ras_rules(), stack_rules(), kernel_rules(), torch_store_rules(), error_rules()}) {
            rules.insert(rules.end(), some.begin(), some.end());
        }
        std::vector<const char*> patterns(rules.size());
        std::ranges::transform(rules, patterns.begin(), &LineRule::pattern);
        return RuleSet{rules, Patterns(patterns)};
    }();
    return parsed;
}

/// Where PyTorch has written into the middle of another's line.
std::size_t foreign_start(std::string_view text) {
    for (std::size_t at = text.find('[', 1); at != no_place; at = text.find('[', at + 1)) {
        const std::string_view rest = text.substr(at + 1, 16);
        if (rest.starts_with("rank") && leading_int(rest.substr(4)) && has(rest, "]:")) return at;
    }
    return no_place;
}

/// Quicker than end_of_message(), and never wrong in saying no.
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
        const Interface interface {
            std::string(entry.substr(0, colon)), std::string(entry.substr(colon + 1))
        };
        if (std::ranges::count(logged.interfaces, interface) == 0) logged.interfaces.push_back(interface);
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

}  // namespace

void JobLog::take_line(std::string_view text, bool cut) {
    Prefixes outer;
    for (int piece = 0; piece < max_pieces && !text.empty(); ++piece) {
        auto nccl = parse_nccl_line(text);
        if (!nccl || nccl->host.empty()) return take_other(text, outer, cut);
        const int index = parsed_.process_index(nccl->host, nccl->pid, number_);
        if (index < 0) {
            too_many_processes = parsed_.lines_missing = true;
            return;
        }
        if (take_quickly(index, *nccl, cut)) return;

        Prefixes prefixes = outer;
        std::string_view before = nccl->lead_in;
        take_prefixes(before, prefixes);
        // PyTorch never labels NCCL's lines, so this is torchrun's number within the node.
        if (prefixes.rank && nccl->lead_in.ends_with("]:"))
            prefixes.local_rank = std::exchange(prefixes.rank, {});
        outer = outer_part(prefixes);
        if (!trimmed(before).empty()) take_other(before, prefixes, true);
        parsed_.pulses[index].lead_length = static_cast<int>(std::min(nccl->lead_in.size(), max_lead_length));
        const std::string_view message = nccl->message;
        const std::size_t end = std::min(end_of_message(message.substr(0, max_piece_length)), message.size());
        nccl->message = trimmed(message.substr(0, end));
        const bool whole = end == message.size() && !cut;
        const std::string_view shown(nccl->host.data(), message.data() + end);
        LogFacts& log = parsed_.processes[index].process.log;
        log.stage = parsed_.pulses[index].stage;
        take_nccl(*nccl, index, prefixes, shown, !whole);
        parsed_.pulses[index].stage = log.stage;

        text = message.substr(end);
    }
}

void JobLog::take(std::span<const ParsedLine> lines) {
    for (std::size_t at = 0; at < lines.size(); at += lines_per_batch) {
        take_batch(lines.subspan(at, std::min(lines_per_batch, lines.size() - at)));
    }
}

/// With thousands of processes, waiting for memory takes longer than parsing. A batch lets the waits overlap.
void JobLog::take_batch(std::span<const ParsedLine> lines) {
    for (const ParsedLine& one : lines) {
        parsed_.expect(one.origin);
    }
    std::array<int, lines_per_batch> processes{};
    for (std::size_t i = 0; i < lines.size(); ++i) {
        processes[i] = lines[i].nccl ? parsed_.known_process(lines[i].origin) : -1;
    }
    for (std::size_t i = 0; i < lines.size(); ++i) {
        using enum ParsedLine::Form;
        const ParsedLine& one = lines[i];
        number_ = one.number;
        if (one.form == too_long) {
            if (long_lines++ == 0) first_long_line = number_;
        } else if (one.form == tidy && !one.nccl) {
            take_other(one.text, {}, false);
        } else if (processes[i] < 0 || !take_quickly(processes[i], *one.nccl, false)) {
            take_line(one.text, one.form == cut);
        }
    }
}

bool JobLog::take_quickly(int index, const NcclLine& line, bool cut) {
    Pulse& pulse = parsed_.pulses[index];
    if (pulse.file == parsed_.file()) pulse.last_line = number_;
    state_.last_process = index;
    // What stands before the host is a label, unless it has grown enough to hold another's line.
    const bool plain = pulse.lead_length >= 0 && std::ssize(line.lead_in) <= pulse.lead_length + 4;
    return plain && !cut && line.level == NcclLine::Level::info && take_bulk(index, line);
}

bool JobLog::take_bulk(int index, const NcclLine& line) {
    Pulse& pulse = parsed_.pulses[index];
    const std::string_view message = line.message;
    // The stages of a crowd's later inits are not timed.
    const bool routine = pulse.settled && parsed_.is_crowded();
    const auto reaches = [&](InitStage stage) {
        if (routine) pulse.stage = std::max(pulse.stage, stage);
        return pulse.stage >= stage;
    };
    if (begins(message, "Channel ") || begins(message, "Ring ")) {
        if (const std::size_t via = find_literal(message, "via ", 16); via <= 80) {
            const auto route = std::ranges::find(parsed_.routes, quick_hash(message.substr(via)));
            // Whatever NCCL or PyTorch might have spliced in would hold "NCCL".
            return route != parsed_.routes.end() &&
                   (pulse.links_seen >> (route - parsed_.routes.begin()) & 1) != 0 &&
                   !has(message.substr(0, via), "L") && reaches(InitStage::connecting);
        }
    } else if (const std::size_t colon = message.substr(0, 16).find(':');
               colon != no_place && message.substr(colon).starts_with(": opCount ")) {
        if (message.find(':', colon + 1) != no_place || has(message, "L")) return false;
        parsed_.calls.count(pulse.calls, message, number_);
        return true;
    }
    if (routine && begins(message, "Using network ") && !may_be_spliced(message)) {
        pulse.stage = InitStage::network_chosen;
        return true;
    }
    const std::optional<InitStage> stage = only_stage_in(message, routine);
    if (!stage || may_be_spliced(message) || message.ends_with("cluster]") || !reaches(*stage)) return false;
    if (!parsed_.is_crowded())
        parsed_.add_to_tail(parsed_.processes[index], {line.host.data(), message.data() + message.size()});
    return true;
}

void JobLog::learn_route(Pulse& pulse, std::string_view message) {
    const std::size_t via = message.find("via ");
    if (via == no_place || message.size() - via > 48 || has(message.substr(via), ":")) return;
    const auto known =
        std::ranges::find(parsed_.routes, quick_hash(message.substr(via))) - parsed_.routes.begin();
    if (known == max_routes) return;
    if (known == std::ssize(parsed_.routes)) parsed_.routes.push_back(quick_hash(message.substr(via)));
    pulse.links_seen |= std::uint64_t{1} << known;
}

void JobLog::mark(LoggedProcess& logged, std::string_view message, bool progress) const {
    const auto put = [&](Quote& quote) {
        if (quote.file.empty() || parsed_.files.size() > 1) quote.file = parsed_.files.back();
        quote.line = number_;
        quote.text = message.substr(0, max_landmark_length);
    };
    KeyLines& marks = logged.key_lines;
    if (progress) put(marks.progress);
    if (message.substr(1).starts_with("CCL version")) put(marks.version);
    if (begins(message, "Bootstrap") && has(message, "Using ")) put(marks.interface);
    if (begins(message, "Using network") || (marks.network.line == 0 && has(message, "via NET/")))
        put(marks.network);
}

Moment JobLog::moment(const Prefixes& prefixes) {
    if (prefixes.time && !lacks_year(*prefixes.time)) latest_time_ = prefixes.time;
    // Without stamps, lines still have an order.
    return {latest_time_.value_or(static_cast<Seconds>(number_) * 1e-9)};
}

void JobLog::take_nccl(const NcclLine& line, int index, const Prefixes& prefixes, std::string_view shown,
                       bool cut) {
    LoggedProcess& logged = parsed_.processes[index];
    Process& process = logged.process;
    const std::string_view message = line.message;
    if (logged.channel < 0) parsed_.join(index, parsed_.channel_of(prefixes));
    if (prefixes.time) parsed_.saw_time(*prefixes.time);
    if (message.ends_with("x across cluster]")) parsed_.lines_missing = true;
    const bool info = line.level == NcclLine::Level::info;
    if (info && has(message.substr(0, 32), ": opCount ")) {
        return cut ? parsed_.calls.distrust()
                   : parsed_.calls.count(parsed_.pulses[index].calls, message, number_);
    }
    parsed_.init_is_timed = parsed_.init_is_timed || (info && prefixes.time);
    const bool connection = has(message, " via ");
    if (!connection && !(info && parsed_.pulses[index].settled && parsed_.is_crowded()))
        parsed_.add_to_tail(logged, shown);
    if (line.level == NcclLine::Level::attention) return;
    if (line.level == NcclLine::Level::warn || has(message, "retrying")) {
        add_nccl_message({parsed_, state_, message, number_, {.logged = index}, prefixes.time}, message,
                         !info);
        parsed_.pulses[index].settled = false;
        logged.lost_peer = logged.lost_peer || has_any(message, {"closed by remote", "reset by peer"});
        return;
    }
    // NCCL prints these even as it gives up on the rendezvous.
    if (logged.lost_peer && begins(message, "Bootstrap timings")) return;
    // Half a name would pass for another name.
    const bool named = message == "Using network Socket" || message == "Using network IB";
    if (cut && !named && (connection || has_any(message, {"Using ", " version ", " set ", "Version "})))
        return;
    if (process.log.version.empty() && parsed_.banners.size() == 1) {
        process.log.version = parsed_.banners.begin()->first;
        logged.version_assumed = true;
    }
    const bool milestone = message.ends_with("START") || message.ends_with("COMPLETE");
    if (milestone) parsed_.make_room(logged);

    const std::size_t known = process.communicators.size();
    const InitStage stage = process.log.stage;
    if (absorb_nccl_line(process, line, moment(prefixes)))
        mark(logged, message, milestone || stage != process.log.stage);
    if (process.communicators.size() > known)
        parsed_.calls.open(parsed_.pulses[index].calls, process, process.communicators.back());
    if (connection) return learn_route(parsed_.pulses[index], message);
    if (message.ends_with("Init COMPLETE") || message.ends_with("Destroy COMPLETE") ||
        begins(message, "Connected all"))
        logged.succeeded_at = number_;
    if (message.ends_with("Init COMPLETE")) parsed_.pulses[index].settled = true;
    if (begins(message, "NCCL_") || begins(message, "RCCL_")) add_setting(process, message);
    if (begins(message, "NCCL version")) logged.version_assumed = false;
    if (begins(message, "Bootstrap") || begins(message, "NET/Socket : Using") ||
        begins(message, "NET/IB : Using"))
        add_interfaces(logged, after(message, "Using "));
}

void JobLog::take_other(std::string_view text, Prefixes prefixes, bool cut) {
    for (int piece = 0; piece < max_pieces && !text.empty(); ++piece) {
        take_prefixes(text, prefixes);
        const std::size_t end = std::min(foreign_start(text), text.size());
        const std::string_view own = text.substr(0, end);
        // A message that was written into a progress bar stands at the end of it.
        if (own.size() > max_piece_length) take_piece(own.substr(0, max_piece_length), prefixes, true);
        take_piece(own.substr(end - std::min(end, max_piece_length)), prefixes, cut || end != text.size());
        text.remove_prefix(end);
        prefixes = outer_part(prefixes);
    }
}

void JobLog::take_piece(std::string_view text, const Prefixes& prefixes, bool cut) {
    text = text.substr(0, text.find_last_not_of(" \t") + 1);
    if (text.empty()) return;
    LogLine line{parsed_, state_, text, number_, {.channel = parsed_.channel_of(prefixes)}, prefixes.time};
    Channel& channel = line.channel();
    if (prefixes.rank && *prefixes.rank < max_logged_ranks) {
        line.labels.rank = prefixes.rank;
        note_program(line);
        if (channel.ranks.size() < 2) channel.ranks.insert(*prefixes.rank);
        parsed_.saw_rank(*prefixes.rank);
    }
    if (text.ends_with("x across cluster]")) parsed_.lines_missing = true;
    // The rest of a line of NCCL's that was broken in two.
    if (has(text, " datatype ") || has(text, "] stream ") || (cut && has(text, "] N")))
        parsed_.calls.distrust();
    if (text.ends_with("Init START")) parsed_.lines_missing = true;
    if (channel.labelled && channel.processes.size() == 1 && !text.starts_with("frame #"))
        parsed_.add_to_tail(parsed_.processes[channel.processes.front()], text);

    const bool awaited =
        !channel.awaiting_error.empty() && channel.awaiting_error.erase(prefixes.rank.value_or(-1)) != 0;
    const auto match = rule_set().patterns.find(text);
    if (match) {
        rule_set().rules[match->index].read(line, match->groups);
    } else if (awaited && !text.starts_with("Exception raised") && !text.starts_with("Traceback")) {
        add_nccl_message(line, text);
    }
    // The kernel's log reaches back to before the job.
    if (prefixes.time && !prefixes.of_system) parsed_.saw_time(*prefixes.time);
}

}  // namespace nccl_diag::logs
