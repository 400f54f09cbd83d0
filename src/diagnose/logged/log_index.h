#pragma once

#include <initializer_list>
#include <map>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <unordered_map>
#include <vector>

#include "diagnose/job_view.h"

namespace nccl_diag::logged {

using Clues = std::vector<const Clue*>;
using LineOrigins = std::vector<LineOrigin>;

/// A transport that does not work at all stops one of the first few collectives.
inline constexpr std::uint64_t first_collectives = 3;

/// A process that the logs show.
struct Party {
    LineOrigin origin;
    const Process* process = nullptr;
    const KeyLines* key_lines = nullptr;
    const Task* task = nullptr;
};
using Parties = std::vector<const Party*>;

/// When the first of some clues came. Lines of one file have an order; those of several only by their stamps.
class Onset {
  public:
    explicit Onset(const Clues& clues);

    /// Nothing if the files do not show which came first.
    std::optional<bool> precedes(const Clue& clue) const;

  private:
    std::map<std::string_view, const Clue*> first_in_file_;
    std::optional<Seconds> first_time_;
};

/// The testimony, indexed for the rules. It leaves out what followed a cancellation, which is an effect.
class LogIndex {
  public:
    enum class Scope {
        last_run,
        survived_too,  ///< With the warnings after which their process went on.
        earlier_runs,  ///< Only their clues are known.
    };
    LogIndex(const JobView& job, Scope scope);

    const JobView& job() const { return job_; }
    const LogEvidence& log_evidence() const { return *job_.evidence().log_evidence; }
    const Clues& clues() const { return clues_; }
    Clues clues(std::initializer_list<Sign> signs) const;
    bool has(std::initializer_list<Sign> signs) const { return !clues(signs).empty(); }
    std::span<const CollectiveProgress> progress_reports() const { return progress_reports_; }
    const Parties& parties() const { return parties_; }
    /// The number of ranks; 0 if unknown.
    int world_size() const { return world_size_; }
    std::size_t host_count() const { return host_count_; }

    /// Whether the job was cancelled or some rank complained. If not, the log may only have been cut short.
    bool shows_trouble() const { return shows_trouble_; }

    /// Whether it may be an effect of a timeout or a cancellation that is told of in another file.
    bool may_follow_the_end(const Clue& clue) const;
    /// Whether the job got through its first collectives and then only timed out: no error of init ended it.
    bool outlived_init() const { return outlived_init_; }

    /// Null if the files show nothing of that rank.
    const Party* party_of(int rank) const;
    const Party* party_of(const LineOrigin& origin) const;
    LineOrigin origin_of(int rank) const;
    /// The first line on which it said that it waited in vain or that NCCL failed it; null if there is none.
    const Clue* complaint_of(const LineOrigin& origin) const;

  private:
    const JobView& job_;
    Clues clues_;
    std::span<const CollectiveProgress> progress_reports_;
    std::vector<Party> owned_;
    Parties parties_;
    std::unordered_map<int, const Party*> party_of_rank_;
    std::unordered_map<int, const Clue*> complaint_of_rank_;
    std::unordered_map<int, const Clue*> complaint_of_task_;
    Onset end_{Clues()};
    Onset cancellation_{Clues()};
    bool was_told_of_error_ = false;  ///< Before the end, as a program is when NCCL fails it.
    bool outlived_init_ = false;
    bool shows_trouble_ = false;
    int world_size_ = 0;
    std::size_t host_count_ = 0;
};

/// Whether it tells of a wait that failed, or of an error in NCCL.
bool is_complaint(const Clue& clue);

template <class Item, class Test>
std::vector<Item> only(std::vector<Item> items, Test test) {
    std::erase_if(items, [&](const Item& item) { return !test(item); });
    return items;
}

/// Keeps all if none passes.
template <class Item, class Test>
std::vector<Item> preferring(const std::vector<Item>& items, Test test) {
    std::vector<Item> found = only(items, test);
    return found.empty() ? items : found;
}

template <class Item>
LineOrigins origins_of(const std::vector<const Item*>& items) {
    LineOrigins origins;
    origins.reserve(items.size());
    for (const Item* item : items) {
        origins.push_back(item->origin);
    }
    return origins;
}

bool says(const Clue& clue, std::initializer_list<std::string_view> any_of_these);

}  // namespace nccl_diag::logged
