#include "collector/request_tracker.h"

#include "testing.h"

namespace nccl_diag {
namespace {

struct SilentServer : Server {
    void serve_for(Seconds) override {}
    void send(PeerId, const Message&) override {}
    void disconnect(PeerId) override {}
    bool is_unresponsive(PeerId, Seconds) override { return false; }
};

/// For how long a verdict is held back while one task of two owes its stacks.
Seconds held_for(const Verdict& verdict, int owing) {
    SilentServer server;
    EvidenceStore store("1.0", {}, {"n1", "n2"});
    Console console;
    AgentRegistry agents(server, store, console);
    RequestTracker tracker(agents);
    Evidence evidence{.tasks = {{.id = 0, .node = "n1", .contact = Contact::live},
                                {.id = 1, .node = "n2", .contact = Contact::live}}};
    tracker.request(evidence, {.stacks = {owing}});
    while (tracker.holds_back(evidence, verdict, [] { return true; }))
        evidence.now = evidence.now + 0.25;
    return evidence.now.seconds;
}

TEST_CASE("a verdict without its line waits for as long as its culprit's stack may take") {
    Verdict verdict{.cause = Cause::rank_behind, .culprits = {{.rank = 1, .host = "n2"}}};
    verdict.stall_class = StallClass::idle;
    CHECK(held_for(verdict, 1) > stacks_timeout);
    CHECK(held_for(verdict, 1) < request_timeout);
    CHECK(held_for(verdict, 0) == answer_wait);

    SECTION("but not once it has the line") {
        verdict.place = "train.py:7";
        CHECK(held_for(verdict, 1) == answer_wait);
    }
    SECTION("nor if its culprit is dead") {
        verdict.cause = Cause::rank_died;
        CHECK(held_for(verdict, 1) == answer_wait);
    }
}

}  // namespace
}  // namespace nccl_diag
