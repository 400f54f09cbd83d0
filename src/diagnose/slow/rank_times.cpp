#include "diagnose/slow/rank_times.h"

#include <cmath>
#include <map>
#include <numeric>
#include <ranges>

#include "util/statistics.h"

namespace nccl_diag {
namespace {

constexpr std::size_t min_profiled_steps = 3;

/// Sets of ranks, by their places in a list, that grow by joining.
class JoinedRanks {
  public:
    explicit JoinedRanks(std::size_t count) : parents_(count) {
        std::iota(parents_.begin(), parents_.end(), 0);
    }

    std::size_t set_of(std::size_t place) {
        while (parents_[place] != place) {
            place = parents_[place] = parents_[parents_[place]];
        }
        return place;
    }
    void join(std::size_t one, std::size_t other) { parents_[set_of(one)] = set_of(other); }

  private:
    std::vector<std::size_t> parents_;
};

/// The ranks that use one communicator for collectives, or one pair's sends and receives on it.
struct CommUsers {
    const Communicator* comm = nullptr;
    std::vector<std::pair<std::size_t, const CommUse*>> uses;  ///< With each rank's place.
};
using UsersByComm = std::map<std::tuple<std::uint64_t, int, int>, CommUsers>;

std::vector<RankTime> profiled_ranks(const JobView& job) {
    std::vector<RankTime> ranks;
    std::uint64_t newest = 0;
    for (const ProcRef id : job.procs()) {
        for (const Profile& profile : job.at(id).task->profiles) {
            if (profile.pid != job.process(id).pid || profile.steps.size() < min_profiled_steps) continue;
            newest = std::max(newest, profile.number);
            ranks.push_back({id, &profile});
        }
    }
    std::erase_if(ranks, [&](const RankTime& rank) { return rank.profile->number != newest; });
    // The host's times and the GPU's cannot be compared.
    const bool on_gpu = median(ranks, [](const RankTime& rank) { return rank.profile->on_gpu; }) != 0;
    std::erase_if(ranks, [&](const RankTime& rank) { return rank.profile->on_gpu != on_gpu; });
    return ranks;
}

UsersByComm users_by_comm(const JobView& job, const std::vector<RankTime>& ranks) {
    UsersByComm all;
    for (std::size_t place = 0; place < ranks.size(); ++place) {
        for (const CommUse& use : ranks[place].profile->comms) {
            const Communicator* comm = communicator_by_low_bits(job.process(ranks[place].proc), use.serial);
            if (comm == nullptr || comm->size < 2 || use.inside.size() != ranks[place].profile->steps.size())
                continue;
            CommUsers& users = all[{comm->id, use.peer ? std::min(comm->rank, *use.peer) : -1,
                                    use.peer ? std::max(comm->rank, *use.peer) : -1}];
            users.comm = comm;
            users.uses.emplace_back(place, &use);
        }
    }
    return all;
}

/// The steps that held a checkpoint or an evaluation, in which one rank may keep all others waiting.
std::unordered_set<std::uint64_t> steps_with_pauses(const std::vector<RankTime>& ranks) {
    std::map<std::uint64_t, Seconds> longest;
    for (const RankTime& rank : ranks) {
        for (const ProfiledStep& step : rank.profile->steps) {
            if (rank.scale == 1) longest[step.number] = std::max(longest[step.number], step.seconds);
        }
    }
    const Seconds usual = median(std::views::values(longest));
    std::unordered_set<std::uint64_t> paused;
    for (const auto& [number, seconds] : longest) {
        if (seconds > 1.5 * usual) paused.insert(number);
    }
    return paused;
}

void measure_stage(Stage& stage, const std::unordered_set<std::uint64_t>& paused) {
    // By step, how much longer than is its habit each rank was inside.
    std::map<std::uint64_t, std::vector<Seconds>> changes;
    for (RankTime& rank : stage.ranks) {
        std::vector<ProfiledStep> steps = rank.profile->steps;
        std::erase_if(steps, [&](const ProfiledStep& step) { return paused.contains(step.number); });
        if (steps.size() < min_profiled_steps) steps = rank.profile->steps;
        rank.steps = steps.size();
        rank.inside = rank.scale * mean(steps, &ProfiledStep::inside);
        for (const ProfiledStep& step : steps) {
            changes[step.number].push_back(rank.scale * step.inside - rank.inside);
        }
    }
    stage.inside = median(stage.ranks, &RankTime::inside);
    std::vector<double> variances;
    std::vector<Seconds> latest;
    for (const auto& [number, of_ranks] : changes) {
        if (of_ranks.size() < std::max<std::size_t>(2, stage.ranks.size() / 2)) continue;
        const Seconds shared = mean(of_ranks);
        const double correction =
            static_cast<double>(of_ranks.size()) / static_cast<double>(of_ranks.size() - 1);
        variances.push_back(correction * mean(of_ranks, [&](Seconds change) {
                                return (change - shared) * (change - shared);
                            }));
        latest.push_back(correction * (shared - std::ranges::min(of_ranks)));
    }
    stage.noise = std::sqrt(mean(variances));
    stage.uneven = mean(latest);
}

/// No rank can leave an operation much before the last has arrived, so the shortest time inside is the
/// transfer's.
Transfer transfer_of(const CommUsers& users, const std::vector<RankTime>& ranks) {
    Transfer transfer{.comm = users.comm, .is_p2p = users.uses.front().second->peer.has_value()};
    std::map<std::uint64_t, std::pair<std::size_t, Seconds>> shortest;
    for (const auto& [place, use] : users.uses) {
        const RankTime& rank = ranks[place];
        transfer.ranks.push_back(rank.proc);
        transfer.bytes = std::max(transfer.bytes, rank.scale * use->bytes);
        for (std::size_t index = 0; index < use->inside.size(); ++index) {
            auto& [count, seconds] = shortest[rank.profile->steps[index].number];
            seconds = std::min(count++ == 0 ? INFINITY : seconds, rank.scale * use->inside[index]);
        }
    }
    std::erase_if(shortest, [&](const auto& step) { return 4 * step.second.first < 3 * users.uses.size(); });
    transfer.seconds = median(shortest, [](const auto& step) { return step.second.second; });
    return transfer;
}

}  // namespace

const Communicator* communicator_by_low_bits(const Process& process, std::uint16_t serial) {
    for (const Communicator& comm : std::views::reverse(process.communicators)) {
        if (comm.wrapped && static_cast<std::uint16_t>(comm.serial) == serial) return &comm;
    }
    return nullptr;
}

std::vector<RankTime> JobTimes::ranks() const {
    std::vector<RankTime> all;
    for (const Stage& stage : stages) {
        all.insert(all.end(), stage.ranks.begin(), stage.ranks.end());
    }
    return all;
}

JobTimes job_times(const JobView& job) {
    const std::optional<Training>& training = job.evidence().training;
    if (!training) return {};
    std::vector<RankTime> ranks = profiled_ranks(job);
    if (ranks.size() < 2) return {};
    const UsersByComm users = users_by_comm(job, ranks);
    JoinedRanks connected(ranks.size());
    JoinedRanks pipelines(ranks.size());
    for (const auto& [key, of_comm] : users) {
        for (const auto& [place, use] : of_comm.uses) {
            connected.join(place, of_comm.uses.front().first);
            if (use->peer) pipelines.join(place, of_comm.uses.front().first);
        }
    }
    const auto followed = std::ranges::find(ranks, training->task,
                                            [&](const RankTime& rank) { return job.at(rank.proc).task->id; });
    const std::size_t own = followed == ranks.end() ? 0 : followed - ranks.begin();
    // The operations in a graph are not seen, so its ranks are all taken to be connected.
    const auto takes_part = [&](std::size_t place) {
        return users.empty() || connected.set_of(place) == connected.set_of(own);
    };

    JobTimes times{.step = median(ranks[own].profile->steps, &ProfiledStep::seconds),
                   .on_gpu = ranks[own].profile->on_gpu};
    if (times.step <= 0) return {};
    std::vector<std::size_t> stages_so_far(ranks.size());
    std::vector<std::size_t> pipeline_lengths(ranks.size());
    for (std::size_t place = 0; place < ranks.size(); ++place) {
        ++pipeline_lengths[pipelines.set_of(place)];
    }
    const std::size_t length = std::ranges::max(pipeline_lengths);
    times.stages.resize(length);
    for (std::size_t place = 0; place < ranks.size(); ++place) {
        const double ratio =
            times.step / std::max(median(ranks[place].profile->steps, &ProfiledStep::seconds), 1e-9);
        if (ratio > 1.5 || ratio < 1 / 1.5) ranks[place].scale = ratio;
        // Frameworks number a pipeline's ranks in the order of its stages. Where one is missing, no place is
        // sure.
        const std::size_t pipeline = pipelines.set_of(place);
        if (takes_part(place) && pipeline_lengths[pipeline] == length)
            times.stages[stages_so_far[pipeline]++].ranks.push_back(ranks[place]);
    }
    if (times.ranks().size() < 2) return {};
    const std::unordered_set<std::uint64_t> paused = steps_with_pauses(ranks);
    for (Stage& stage : times.stages) {
        measure_stage(stage, paused);
    }
    for (const auto& [key, of_comm] : users) {
        if (times.on_gpu && of_comm.uses.size() > 1 && takes_part(of_comm.uses.front().first))
            times.transfers.push_back(transfer_of(of_comm, ranks));
    }
    std::ranges::stable_sort(times.transfers, std::greater(), &Transfer::seconds);
    return times;
}

}  // namespace nccl_diag
