#include <algorithm>

#include "watched_task.h"

using namespace nccl_diag;

TEST_CASE("of real ranks, those work whose program moves data or waits for something that does") {
    const std::vector<std::pair<std::string, bool>> ranks{
        {"logger sleep", false},
        {"logger init wait", false},
        {"named-logger wait", false},
        {"checkpointer init wait", true},
        {"checkpointer sleep", true},
        {"init join-line-writer", true},
        {"receive", true},
        {"poll-and-receive", true},
        {"detach sleep", true},
    };
    std::string script;
    for (std::size_t rank = 0; rank < ranks.size(); ++rank) {
        script += "RANK=" + std::to_string(rank) + " " BUILD_DIR "/tests/unit/agent/work_subject " +
                  ranks[rank].first + " & ";
    }
    WatchedTask job({.script = script + "wait"});
    REQUIRE(job.until([&] { return job.seen.processes.size() > ranks.size(); }));
    job.send(SampleInDetail{.on = true});
    for (std::size_t rank = 0; rank < ranks.size(); ++rank) {
        INFO(ranks[rank].first);
        // A rank's start is work too, so only what comes after it is judged.
        CHECK(job.until([&] {
            const Activity seen = job.rank(static_cast<int>(rank)).activity.value_or(Activity{});
            const Moment worked_at =
                std::max({seen.computed_at, seen.children_at, seen.files_at, seen.network_at})
                    .value_or(seen.since);
            return (ranks[rank].second ? worked_at - seen.since : seen.until - worked_at) > 3;
        }));
    }
}
