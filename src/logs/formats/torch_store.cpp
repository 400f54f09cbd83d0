#include <re2/re2.h>

#include "logs/formats/reading.h"

namespace nccl_diag::logs {
namespace {

void read_clients(LogLine& line, std::optional<int> seconds, std::optional<int> joined,
                  std::optional<int> expected) {
    line.add_event(
        {.kind = FaultKind::clients_missing, .code = joined.value_or(0), .total = expected.value_or(0)});
    if (seconds) line.add_event({.kind = FaultKind::key_awaited, .code = *seconds});
}

void read_id_wait(LogLine& line, const Groups& groups) {
    const bool closed = has_any(groups[2], {"reset by peer", "ailed to recv", "Broken pipe", "closed"});
    // It says "from [0]" even for a send or receive, whose key "2:3" begins with the rank that has the id.
    const std::string_view key = until(after(groups[2], "by key '"), "'");
    line.add_event({.kind = closed ? FaultKind::peer_closed : FaultKind::id_awaited,
                    .quote = line.quote(groups[0]),
                    .code = groups.number(1).value_or(0),
                    .ranks = {has(key, ":") ? leading_int(key).value_or(0) : 0}});
}

/// nccl2 says neither whose id it waits for nor its own rank in the group. The default group's keys begin
/// "/0//cuda/", and another's "/0//3//cuda/".
void read_nccl2_id_wait(LogLine& line, const Groups& groups) {
    const bool whole_job = line.labels.rank && has_any(groups[1], {"default_pg/0//cuda/", " /0//cuda/"});
    // In a large job each root hands out an id of its own, under a key with a second number.
    const bool one_root = !has(groups[2], "_");
    line.add_event({.kind = FaultKind::id_awaited,
                    .code = whole_job ? line.labels.rank.value_or(-1) : -1,
                    .ranks = whole_job && one_root ? std::vector{0} : std::vector<int>()});
}

void read_store_unreachable(LogLine& line, const Groups& groups) {
    // A job that has made steps had reached its store, which has since gone with its process.
    if (line.state.output.has_steps())
        return line.add_event({.kind = FaultKind::peer_closed, .peer = std::string(groups[1].substr(0, 64))});
    line.add_event(
        {.kind = FaultKind::store_unreachable, .peer = std::string(short_host(groups[1]).substr(0, 64))});
}

void read_lost_peer(LogLine& line, const Groups&) {
    // Gloo writes "Connection closed by peer [10.0.0.2]:4711".
    const std::string_view peer = until(after(line.text, "peer ["), "]");
    line.add_event({.kind = FaultKind::peer_closed, .peer = std::string(peer.substr(0, 64))});
}

/// Once a job has made steps, such an error only shows that a peer has gone.
template <Reason reason>
void read_failed_rendezvous(LogLine& line, const Groups&) {
    if (line.state.output.has_steps() && reason != Reason::rendezvous_timed_out)
        return line.add_event({.kind = FaultKind::peer_closed});
    line.add_event({.kind = FaultKind::rendezvous_failed, .reason = reason});
}

void read_port_in_use(LogLine& line, const Groups&) {
    // The sentence has "port: 29500", "[::]:29500" or "('0.0.0.0', 8000)".
    static const RE2 port_in(R"((?:port:? `?|\]:|\d:|', )(\d{2,5})\b)");
    int port = 0;
    RE2::PartialMatch(std::string(line.text), port_in, &port);
    line.hold_event({.kind = FaultKind::rendezvous_failed, .reason = Reason::port_in_use, .code = port});
}

}  // namespace

constinit const LineRules torch_store_rules = {
    // A warning with these words is harmless: each of torchrun's agents on a host tries to be the store.
    {R"((?:Error|what\(\)): .*(?:[Aa]ddress already in use|EADDRINUSE)|error while attempting to bind on address.*already in use|Error: .* on port `\d+`, but another process)",
     read_port_in_use},
    {R"((?:connectFullMesh.*remote=|gloo/transport/tcp/.*connect )\[(?:127\.|::1\]))",
     read_failed_rendezvous<Reason::gloo_on_loopback>},
    {R"(^[\w.]*RendezvousTimeoutError\b|^RPC: \S+CoordinationService/RegisterTask|Error: DEADLINE_EXCEEDED.*(?:RegisterTask|PjRT_Client_Connect|Wait_for_all_tasks))",
     read_failed_rendezvous<Reason::rendezvous_timed_out>},
    {R"(Timed out after (\d+) seconds waiting for clients\. (\d+)/(\d+) clients joined)",
     [](LogLine& line, const Groups& groups) {
         read_clients(line, groups.number(1), groups.number(2), groups.number(3));
     }},
    {R"(Timed out initializing process group in store based barrier.*world_size=(\d+), \w+=(\d+))",
     [](LogLine& line, const Groups& groups) { read_clients(line, {}, groups.number(2), groups.number(1)); }},
    {R"(\[(\d+)\] is setting up NCCL communicator and retr\w+ ncclUniqueId from \[0\](.*))", read_id_wait},
    {R"(wait timeout after \d+ms, keys:(.*)nccl_storekey_(\w*))", read_nccl2_id_wait},
    // Single attempts fail harmlessly while the store's host starts, or over IPv6.
    {R"(client socket has timed out after \w+ while trying to connect to \(([^,]+),)",
     read_store_unreachable},
    {R"(client socket has failed to connect to any network address of \(([^,]+),)", read_store_unreachable},
    {R"(Error: connect\(\) timed out|The connection to the C10d store has failed())", read_store_unreachable},
    {R"((?:Error|exception): .*(?:Socket Timeout|wait timeout after|Wait timeout|Timed out waiting \d+ms for))",
     note_event<FaultKind::key_awaited>},
    {R"((?:Error|exception|what\(\)|TCPStore\]).*(?:Connection (?:reset|closed) by peer|[Ff]ailed to recv, got 0 bytes|Broken pipe|Socket (?:unexpectedly )?closed)|JAX distributed service detected fatal errors)",
     read_lost_peer},
    // JAX lists the tasks whose heartbeats have stopped.
    {R"(^/job:\w+/replica:\d+/task:(\d+)$)",
     [](LogLine& line, const Groups& groups) {
         line.add_event(
             {.kind = FaultKind::peer_closed, .peer = "task " + std::string(groups[1].substr(0, 8))});
     }},
    // These end the rank that raises them, but are about its peers or the way to them.
    {R"(Error: .*(?:timeout caused pair closure|successfully reached monitoredBarrier|Operation timed out!|RPC call to \w+ timed out|DEADLINE_EXCEEDED))",
     note_event<FaultKind::timed_out>},
    {R"(Error: .*Gloo connectFullMesh|^[\w.]*(?:Rendezvous\w*|DistStore)Error\b|DistNetworkError: (?:[^T]|The client))",
     read_failed_rendezvous<Reason::rendezvous_broke>},
    {R"(Error: .*gloo/transport/tcp/(?:pair|socket|unbound_buffer)\.cc)",
     [](LogLine& line, const Groups&) {
         line.add_event({.kind = FaultKind::nccl_failed, .inconclusive = true});
     }},
};

}  // namespace nccl_diag::logs
