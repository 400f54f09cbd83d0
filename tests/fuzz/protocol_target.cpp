// Encoded messages between dividers. The same bytes also arrive as a stranger's.
#include <algorithm>
#include <cstring>

#include "collector/evidence_store.h"
#include "diagnose/diagnose.h"
#include "evidence/clocks.h"
#include "field_mutator.h"
#include "protocol/channel.h"
#include "sample_steps.h"
#include "shown.h"

/// Nonces that are the same in every run, so that a finding can be repeated.
extern "C" int getentropy(void* bytes, std::size_t size) {
    std::memset(bytes, 'n', size);
    return 0;
}

namespace nccl_diag::fuzz {
namespace {

constexpr int most_tasks_gathered = 64;

std::optional<Message> decoded(std::string_view bytes) try {
    return decode(Exact(bytes).view());
} catch (const ProtocolError&) {
    return std::nullopt;
}

/// What `end` makes of the bytes, as they come a few at a time, before it refuses any.
std::vector<Message> received(Channel& end, std::string_view bytes, std::size_t piece) {
    std::vector<Message> messages;
    try {
        for (std::size_t at = 0; at < bytes.size(); at += piece) {
            end.receive(bytes.substr(at, piece));
            while (std::optional<Message> message = end.next()) {
                messages.push_back(std::move(*message));
            }
        }
    } catch (const ProtocolError&) {
        return messages;
    }
    return messages;
}

void try_stranger(std::string_view input) {
    for (const Channel::End side : {Channel::End::client, Channel::End::collector}) {
        const std::string greeting = Channel(Channel::End::client, "another key").take_output();
        for (const std::string& bytes : {std::string(input), greeting + std::string(input)}) {
            Channel end(side, "key");
            expect(received(end, bytes, 61).empty() && !end.authenticated(), "a stranger is not heard");
        }
    }
}

/// Sends the messages over a channel, with one byte changed on the way if `spoil` is not 0.
void try_channel(const std::vector<Message>& messages, std::size_t spoil) {
    Channel agent(Channel::End::client, "key");
    Channel collector(Channel::End::collector, "key");
    for (const Message& message : messages) {
        agent.send(message);
    }
    received(agent, collector.take_output(), 5);
    std::string bytes = agent.take_output();
    if (spoil != 0) bytes[spoil % bytes.size()] ^= static_cast<char>(1 + spoil % 255);
    const std::vector<Message> heard = received(collector, bytes, 97);
    expect(spoil != 0 ? heard.size() < messages.size() : heard.size() == messages.size(),
           "all messages arrive, but none from a changed byte on");
    for (std::size_t index = 0; index < heard.size(); ++index) {
        expect(encode(heard[index]) == encode(messages[index]), "a message arrives as it was sent");
    }
}

Input gather(std::vector<Message> messages, std::size_t turn) {
    EvidenceStore store("7.0", {.notice = 10, .grace = 60, .may_end = true}, {"n1"});
    Moment now{1000};
    for (Message& message : messages) {
        if (auto* reply = std::get_if<StatusReply>(&message)) return diagnose_and_show(reply->evidence, turn);
        auto* update = std::get_if<Update>(&message);
        if (update == nullptr) continue;
        if (update->task_count > most_tasks_gathered && update->task_count <= max_tasks)
            return Input::too_large;
        now = now + 0.1;
        store.take(std::move(*update), now);
    }
    store.pin_histories(assess(store.evidence()).requests.keep_histories);
    store.forget_outlived_signals(30);
    for (const int task : store.advance(now + (turn % 3 == 0 ? 30 : 0.1))) {
        store.set_unreachable(task, task == 0);
    }
    if (turn % 5 == 0) store.on_disconnect(0);
    if (turn % 7 == 0) store.end_step();
    return diagnose_and_show(store.evidence(), turn);
}

Input run_protocol(std::string_view input) {
    try_stranger(input.substr(0, 200));
    std::vector<Message> messages;
    for (const std::string_view part : parts_of(input)) {
        if (std::optional<Message> message = decoded(part)) messages.push_back(std::move(*message));
    }
    if (messages.empty()) return Input::keep;
    try_channel(messages, input.size() % 2 == 0 ? 0 : std::hash<std::string_view>()(input) | 1);
    return gather(std::move(messages), input.size() / 2);
}

/// As in a large step: the first rank has only issued another collective.
Update brief_update(const Evidence& step) {
    const Process& before = step.tasks.front().processes.front();
    Process after = before;
    for (Communicator& comm : after.communicators) {
        comm.calls.digests.push_back({.count = ++comm.calls.count});
    }
    return {.sent_at = step.now,
            .task_count = static_cast<int>(step.tasks.size()),
            .task = {.heard_at = step.now},
            .progress = {progress_between(before, after)},
            .lag = max_lag,
            .large = true,
            .brief = true};
}

std::vector<std::string> protocol_seeds() {
    const std::vector<Evidence> steps = sample_steps();
    std::vector<std::string> seeds{
        joined<std::string>({encode(SampleInDetail{true}), encode(Capture{1}),
                             encode(RunConnectTests{{{.address = "10.0.0.1"}}}), encode(Terminate{30}),
                             encode(Ping{}), encode(StatusRequest{}), encode(DumpRecorders{}),
                             encode(SendFullState{})}),
        encode(StatusReply{steps[1]}), Channel(Channel::End::client, "another key").take_output()};
    for (const Evidence& step : steps) {
        std::vector<std::string> updates;
        const auto report = [&](const Task& task) {
            updates.push_back(encode(Update{
                .sent_at = step.now, .task_count = static_cast<int>(step.tasks.size()), .task = task}));
        };
        std::ranges::for_each(step.tasks, report);
        report(step.tasks.back());
        seeds.push_back(joined(updates));
        updates.push_back(encode(brief_update(step)));
        seeds.push_back(joined(updates));
    }
    return seeds;
}

void change(Update& update, Random& random) {
    FieldMutator mutator(random);
    if (random() % 16 == 0) return mutator.change_one_field_of(update.sent_at);
    mutator.change_one_field_of(update.task);
    if (random() % 8 != 0 || update.task.processes.empty()) return;
    // Progress that does not fit what the collector has.
    const Process& changed = update.task.processes.front();
    Process before = changed;
    mutator.change_one_field_of(before);
    update.progress.push_back(progress_between(before, changed));
    update.task.processes.clear();
}

std::optional<std::string> mutate_protocol(std::string_view input, Random& random) {
    std::vector<std::string_view> parts = parts_of(input);
    std::string_view& part = parts[random() % parts.size()];
    std::optional<Message> message = decoded(part);
    if (!message) return std::nullopt;
    for (std::size_t left = 1 + random() % 3; left > 0; --left) {
        if (auto* update = std::get_if<Update>(&*message)) change(*update, random);
        if (auto* reply = std::get_if<StatusReply>(&*message))
            FieldMutator(random).change_one_field_of(reply->evidence);
    }
    const std::string changed = encode(*message);
    if (random() % 8 == 0) {
        parts.push_back(changed);
    } else {
        part = changed;
    }
    return joined(parts);
}

}  // namespace

const Target protocol_target{"protocol", run_protocol, protocol_seeds, mutate_protocol};

}  // namespace nccl_diag::fuzz
