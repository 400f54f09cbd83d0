#include "agent/program_reader.h"

#include <fmt/core.h>
#include <sys/mman.h>

#include "host/containers.h"
#include "host/stacks.h"
#include "host/symbols.h"
#include "ledger/torch_groups.h"
#include "stacks/call_paths.h"
#include "stacks/places.h"
#include "util/secrets.h"
#include "util/strings.h"
#include "util/transform.h"

namespace nccl_diag {
namespace {

constexpr Seconds naming_timeout = 4;
constexpr std::size_t max_groups = 256;

Strings fields_of(const ledger::CallSites& shared, const ledger::CallSite& site) {
    if (site.text_begin >= site.text_end || site.text_end > sizeof shared.text) return {};
    return split_fields(std::string(shared.text + site.text_begin, shared.text + site.text_end - 1), '\0');
}

ProgramError to_program_error(const ledger::PythonError& error, const Process& process) {
    return {without_secrets(first_line_of({error.text, strnlen(error.text, sizeof error.text)})),
            call_site(process, static_cast<CallSiteId>(error.site))};
}

std::optional<ProgramError> printed_exception(const ledger::StderrCopy& copy, std::uint64_t tickets) {
    if (copy.tickets.get() != tickets) return std::nullopt;
    const std::uint64_t end = copy.end.get();
    std::string text;
    for (std::uint64_t at = end - std::min(end - copy.begin.get(), ledger::stderr_capacity); at != end;
         ++at) {
        text += copy.bytes[at % ledger::stderr_capacity];
    }
    std::optional<ProgramError> error = last_traceback(text);
    if (error) error->text = without_secrets(error->text);
    return error;
}

std::vector<RankSpan> spans_of(const ledger::PythonReader& python, std::uintptr_t dict) {
    std::vector<RankSpan> spans;
    python.for_each_item(dict, [&](std::uintptr_t key, std::uintptr_t /*value*/) {
        const int rank = python.small_int(key);
        RankSpan* last = spans.empty() ? nullptr : &spans.back();
        if (last != nullptr && last->count == 1) last->stride = rank - last->first;
        if (last != nullptr && rank == last->first + std::int64_t{last->stride} * last->count) {
            ++last->count;
        } else {
            spans.push_back({rank, 0, 1});
        }
        return true;
    });
    return spans;
}

}  // namespace

void ProgramReader::read_sites(const ledger::CallSites& shared, Process& process) {
    std::vector<Frames>& sites = process.call_sites;
    const std::size_t count = std::min<std::size_t>(shared.count.get(), ledger::site_capacity);
    if (count <= std::max<std::size_t>(sites.size(), 1)) return;
    if (sites.empty()) sites.emplace_back();
    while (sites.size() < count) {
        const ledger::CallSite site = shared.sites[sites.size()].get();
        const Strings fields = fields_of(shared, site);
        if (site.address != 0 && !fields.empty()) {
            const std::string module = fields[0].substr(fields[0].rfind('/') + 1);
            const Frames unnamed{
                {.function = fmt::format("{}+{:#x}", module, site.address), .module = module}};
            if (!traits_of(unnamed).users.empty())
                unnamed_[fields[0]].push_back({static_cast<CallSiteId>(sites.size()), site.address});
            sites.push_back(unnamed);
            continue;
        }
        std::vector<Frame> frames = call_site(process, static_cast<CallSiteId>(site.outer)).all();
        for (std::size_t at = fields.size() - fields.size() % 3; at > 0; at -= 3) {
            frames.push_back({.function = fields[at - 1],
                              .file = fields[at - 2],
                              .line = leading_int(fields[at - 3]).value_or(0),
                              .python = true});
        }
        sites.push_back(frames_that_matter(frames));
    }
    // Pages that stayed mapped would count against the agent's memory.
    const auto start = reinterpret_cast<std::uintptr_t>(shared.text) & ~(ledger::page - 1);
    madvise(reinterpret_cast<void*>(start), sizeof shared.text, MADV_DONTNEED);
}

void ProgramReader::name_native_sites(Process& process) {
    if (naming_ && naming_->finished()) {
        const Stacks named = naming_->result() ? parse_stacks(*naming_->result()) : Stacks{};
        for (const ThreadStack& site : named.threads) {
            if (!site.frames.empty() && !site.frames[0].function.empty())
                process.call_sites.at(site.tid) = site.frames;
        }
        naming_.reset();
    }
    if (naming_ || unnamed_.empty()) return;
    if (!process.exit) root_ = container_root(process.pid);
    naming_ = std::make_unique<Child>(naming_timeout, [&] {
        join_container_if_closed(process.pid);
        Stacks named;
        for (const auto& [path, sites] : unnamed_) {
            const std::vector<Frames> found =
                frames_in_file(root_ + path, transformed(sites, &NativeSite::address));
            for (std::size_t index = 0; index < sites.size(); ++index) {
                named.threads.push_back({.tid = static_cast<int>(sites[index].id), .frames = found[index]});
            }
        }
        return serialise_stacks(named);
    });
    unnamed_.clear();
}

void ProgramReader::refresh(const ledger::Ledger& shared, Process& process) {
    const ledger::Program& program = shared.program;
    read_sites(program.call_sites, process);
    name_native_sites(process);

    const std::uint64_t tickets = shared.driver.tickets.get();
    const std::uint64_t version = tickets + program.raised_so_far.get() + program.closing_error.version() +
                                  program.stderr_copy.end.get();
    if (program.python_minor.get() == 0 || std::exchange(errors_version_, version) == version) return;
    process.exception = printed_exception(program.stderr_copy, tickets);
    if (const auto closing = program.closing_error.get();
        !process.exception && closing && closing->site != 0 && closing->tickets == tickets)
        process.exception = to_program_error(*closing, process);
    process.survived_errors.clear();
    const std::uint64_t raised = program.raised_so_far.get();
    for (std::uint64_t age = std::min(raised, ledger::raised_count); age-- > 0;) {
        const auto error = program.raised[(raised - 1 - age) % ledger::raised_count].get();
        if (error && error->tickets < tickets)
            process.survived_errors.push_back(to_program_error(*error, process));
    }
}

std::unique_ptr<Child> start_reading_groups(int pid, const ledger::Program& program, Seconds timeout) {
    const ledger::PythonLayout* layout = ledger::python_layout(program.python_minor.get());
    const std::uintptr_t thread = program.python_thread.get();
    if (layout == nullptr || thread == 0) return nullptr;
    return std::make_unique<Child>(timeout, [&] {
        const ledger::PythonReader python(pid, *layout);
        const ledger::TorchGroups groups(python, thread);
        std::array<char, 64> buffer{};
        const std::string in_use(groups.name_in_use(buffer));
        Stacks found;
        groups.for_each_group([&](std::uintptr_t name, std::uintptr_t ranks) {
            ProcessGroup group{.name = std::string(python.text(name, buffer)),
                               .ranks = spans_of(python, ranks)};
            group.in_use = group.name == in_use;
            if (group.in_use) group.peer = groups.peer();
            if (!group.name.empty() && !group.ranks.empty() && found.groups.size() < max_groups)
                found.groups.push_back(std::move(group));
        });
        return serialise_stacks(found);
    });
}

}  // namespace nccl_diag
