#include "logs/job_log.h"

#include "logs/nccl_communicators.h"
#include "logs/stamps.h"

namespace nccl_diag::logs {
namespace {

using scan::after;
using scan::has;
using scan::until;

constexpr std::size_t no_place = std::string_view::npos;
constexpr int most_pieces = 16;
constexpr std::size_t longest_piece = 4096;
constexpr std::size_t longest_landmark = 200;
constexpr std::size_t most_routes = 64;
constexpr std::size_t most_logged_settings = 32;

struct Rulebook {
    std::vector<LineRule> rules;
    Patterns patterns;
};

const Rulebook& rulebook() {
    static const Rulebook book = [] {
        std::vector<LineRule> rules;
        for (const LineRules some :
             {slurm_rules(), torch_watchdog_rules(), launcher_rules(), nccl_test_rules(), ras_rules(),
              stack_rules(), kernel_rules(), torch_store_rules(), error_rules()}) {
            rules.insert(rules.end(), some.begin(), some.end());
        }
        std::vector<const char*> patterns(rules.size());
        std::ranges::transform(rules, patterns.begin(), &LineRule::pattern);
        return Rulebook{rules, Patterns(patterns)};
    }();
    return book;
}

/// Where PyTorch has written into the middle of another's line.
std::size_t foreign_start(std::string_view text) {
    for (std::size_t at = text.find('[', 1); at != no_place; at = text.find('[', at + 1)) {
        const std::string_view rest = text.substr(at + 1, 16);
        if (rest.starts_with("rank") && scan::number(rest.substr(4)) && has(rest, "]:")) return at;
    }
    return no_place;
}

/// Where NCCL's message ends and another's begins.
std::size_t end_of_message(std::string_view message) {
    std::size_t end = foreign_start(message);
    if (has(message, ":")) {
        for (const auto* mark : {"[E ", "[W ", "srun: ", "slurmstepd", "Traceback (most"}) {
            end = std::min(end, message.find(mark));
        }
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
void add_interfaces(Witness& witness, std::string_view list) {
    for (; has(list, "<") && witness.interfaces.size() < 8; list = after(list, "<")) {
        std::string_view entry = until(list, "<");
        entry = until(entry.substr(entry.find_last_of("] ") + 1), "%");
        const auto colon = has(entry.substr(entry.rfind(':') + 1), ".") ? entry.rfind(':') : entry.find(':');
        if (colon == no_place || entry.size() > 80) continue;
        const Interface interface {
            std::string(entry.substr(0, colon)), std::string(entry.substr(colon + 1))
        };
        if (std::ranges::count(witness.interfaces, interface) == 0) witness.interfaces.push_back(interface);
    }
}

void add_setting(Process& process, std::string_view message) {
    const std::string_view name = until(message, " ");
    std::string_view value = message.substr(name.size());
    if (!value.starts_with(" set by environment to ") && !value.starts_with(" set to ")) return;
    value = after(value, " to ");
    if (value.ends_with('.')) value.remove_suffix(1);
    if (process.environment.size() < most_logged_settings)
        process.environment[std::string(name.substr(0, 64))] = value.substr(0, 128);
}

}  // namespace

void JobLog::too_long(std::uint64_t number) {
    if (long_lines++ == 0) first_long_line = number;
}

void JobLog::line(std::string_view text, std::uint64_t number, bool cut) {
    number_ = number;
    Prefixes outer;
    for (int piece = 0; piece < most_pieces && !text.empty(); ++piece) {
        auto nccl = parse_nccl_line(text);
        if (!nccl || nccl->host.empty()) return take_other(text, outer, cut);
        const int index = book_.witness_of(nccl->host, nccl->pid, number);
        if (index < 0) {
            too_many_processes = book_.lines_missing = true;
            return;
        }
        Witness& witness = book_.witnesses[index];
        if (witness.file == book_.file()) witness.last_line = number;
        state_.last_witness = index;
        // What stands before the host is a label, unless it is long enough to be another's line.
        if (witness.channel >= 0 && nccl->lead_in.size() < 48 && !cut && take_bulk(witness, nccl->message))
            return;

        Prefixes prefixes = outer;
        std::string_view before = nccl->lead_in;
        take_prefixes(before, prefixes);
        outer = outer_part(prefixes);
        if (!scan::trimmed(before).empty()) take_other(before, prefixes, true);
        const std::string_view message = nccl->message;
        const std::size_t end = std::min(end_of_message(message.substr(0, longest_piece)), message.size());
        nccl->message = scan::trimmed(message.substr(0, end));
        const bool whole = end == message.size() && !cut;
        const std::string_view shown(nccl->host.data(), message.data() + end);
        take_nccl(*nccl, index, prefixes, shown, !whole);
        text = message.substr(end);
    }
}

bool JobLog::take_bulk(Witness& witness, std::string_view message) {
    // Whatever NCCL or PyTorch might have spliced in would hold "NCCL".
    if (message.starts_with("Channel ") || message.starts_with("Ring ")) {
        const std::size_t via = message.find("via ", 16);
        if (via > 80 || has(message.substr(0, via), "L")) return false;
        const auto route = std::ranges::find(book_.routes, message.substr(via));
        return route != book_.routes.end() && (witness.links_seen >> (route - book_.routes.begin()) & 1) != 0;
    }
    const std::size_t colon = message.find(':');
    if (colon > 16 || !message.substr(colon).starts_with(": opCount ")) return false;
    if (message.find(':', colon + 1) != no_place || has(message, "L")) return false;
    book_.calls.count(witness.calls, message, number_);
    return true;
}

void JobLog::learn_route(Witness& witness, std::string_view message) {
    const std::size_t via = message.find("via ");
    if (via == no_place || message.size() - via > 48 || has(message.substr(via), ":")) return;
    const auto known = std::ranges::find(book_.routes, message.substr(via)) - book_.routes.begin();
    if (known == most_routes) return;
    if (known == std::ssize(book_.routes)) book_.routes.emplace_back(message.substr(via));
    witness.links_seen |= std::uint64_t{1} << known;
}

void JobLog::mark(Witness& witness, std::string_view message, bool progress) const {
    const auto put = [&](Quote& quote) {
        quote.file = book_.files.back();
        quote.line = number_;
        quote.text = message.substr(0, longest_landmark);
    };
    Landmarks& marks = witness.landmarks;
    if (progress) put(marks.progress);
    if (message.substr(1).starts_with("CCL version")) put(marks.version);
    if (message.starts_with("Bootstrap") && has(message, "Using ")) put(marks.interface);
    if (message.starts_with("Using network") || (marks.network.line == 0 && has(message, "via NET/")))
        put(marks.network);
}

Moment JobLog::moment(const Prefixes& prefixes) {
    if (prefixes.time && !lacks_year(*prefixes.time)) latest_time_ = prefixes.time;
    // Without stamps, lines still have an order.
    return {latest_time_.value_or(static_cast<Seconds>(number_) * 1e-9)};
}

void JobLog::take_nccl(const NcclLine& line, int index, const Prefixes& prefixes, std::string_view shown,
                       bool cut) {
    Witness& witness = book_.witnesses[index];
    Process& process = witness.process;
    const std::string_view message = line.message;
    if (witness.channel < 0) book_.join(index, book_.channel_of(prefixes));
    if (prefixes.rank < most_logged_ranks && prefixes.rank && line.lead_in.ends_with("]:"))
        witness.rank = prefixes.rank;
    if (prefixes.time) book_.saw_time(*prefixes.time);
    if (message.ends_with("x across cluster]")) book_.lines_missing = true;
    const bool info = line.level == NcclLine::Level::info;
    if (info && has(message.substr(0, 32), ": opCount ")) {
        return cut ? book_.calls.distrust() : book_.calls.count(witness.calls, message, number_);
    }
    book_.init_is_timed = book_.init_is_timed || (info && prefixes.time);
    const bool connection = has(message, " via ");
    if (!connection) book_.add_to_tail(witness, shown);
    if (line.level == NcclLine::Level::warn || has(message, "retrying")) {
        note_nccl_message({book_, state_, message, number_, {.witness = index}, prefixes.time}, message,
                          !info);
        witness.lost_peer =
            witness.lost_peer || scan::has_any(message, {"closed by remote", "reset by peer"});
        return;
    }
    // NCCL prints these even as it gives up on the rendezvous.
    if (witness.lost_peer && message.starts_with("Bootstrap timings")) return;
    // Half a name would pass for another name.
    if (cut && (connection || scan::has_any(message, {"Using ", " version ", " set ", "Version "}))) return;
    if (process.log.version.empty() && book_.banners.size() == 1) {
        process.log.version = book_.banners.begin()->first;
        witness.version_assumed = true;
    }
    const bool milestone = message.ends_with("START") || message.ends_with("COMPLETE");
    if (milestone) book_.make_room(witness);
    if (message.ends_with("START") || message.starts_with("Using network")) witness.links_seen = 0;
    const std::size_t known = process.communicators.size();
    const InitStage stage = process.log.stage;
    if (absorb_nccl_line(process, line, moment(prefixes)))
        mark(witness, message, milestone || stage != process.log.stage);
    if (process.communicators.size() > known)
        book_.calls.open(witness.calls, process, process.communicators.back());
    if (connection) return learn_route(witness, message);
    if (message.ends_with("Init COMPLETE") || message.ends_with("Destroy COMPLETE") ||
        message.starts_with("Connected all"))
        witness.succeeded_at = number_;
    if (message.starts_with("NCCL_") || message.starts_with("RCCL_")) add_setting(process, message);
    if (message.starts_with("NCCL version")) witness.version_assumed = false;
    if (message.starts_with("Bootstrap") || message.starts_with("NET/Socket : Using") ||
        message.starts_with("NET/IB : Using"))
        add_interfaces(witness, after(message, "Using "));
}

void JobLog::take_other(std::string_view text, Prefixes prefixes, bool cut) {
    for (int piece = 0; piece < most_pieces && !text.empty(); ++piece) {
        take_prefixes(text, prefixes);
        const std::size_t end = std::min(foreign_start(text), text.size());
        const std::string_view own = text.substr(0, end);
        // A message that was written into a progress bar stands at the end of it.
        if (own.size() > longest_piece) take_piece(own.substr(0, longest_piece), prefixes, true);
        take_piece(own.substr(end - std::min(end, longest_piece)), prefixes, cut || end != text.size());
        text.remove_prefix(end);
        prefixes = outer_part(prefixes);
    }
}

void JobLog::take_piece(std::string_view text, const Prefixes& prefixes, bool cut) {
    text = text.substr(0, text.find_last_not_of(" \t") + 1);
    if (text.empty()) return;
    Reading line{book_, state_, text, number_, {.channel = book_.channel_of(prefixes)}, prefixes.time};
    Channel& channel = line.channel();
    if (prefixes.rank && *prefixes.rank < most_logged_ranks) {
        line.voice.rank = prefixes.rank;
        if (channel.ranks.size() < 2) channel.ranks.insert(*prefixes.rank);
        book_.saw_rank(*prefixes.rank);
    }
    if (text.ends_with("x across cluster]")) book_.lines_missing = true;
    // The rest of a line of NCCL's that was broken in two.
    if (has(text, " datatype ") || has(text, "] stream ") || (cut && has(text, "] N")))
        book_.calls.distrust();
    if (text.ends_with("Init START")) book_.lines_missing = true;
    if (channel.labelled && channel.witnesses.size() == 1 && !text.starts_with("frame #"))
        book_.add_to_tail(book_.witnesses[channel.witnesses.front()], text);

    const bool awaited =
        !channel.awaiting_error.empty() && channel.awaiting_error.erase(prefixes.rank.value_or(-1)) != 0;
    const auto match = rulebook().patterns.find(text);
    if (match) {
        rulebook().rules[match->index].read(line, match->groups);
    } else if (awaited && !text.starts_with("Exception raised") && !text.starts_with("Traceback")) {
        note_nccl_message(line, text);
    }
    // The kernel's log reaches back to before the job.
    if (prefixes.time && !prefixes.of_system) book_.saw_time(*prefixes.time);
}

}  // namespace nccl_diag::logs
