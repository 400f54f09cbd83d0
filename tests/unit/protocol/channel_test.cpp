#include "protocol/channel.h"

#include <limits>

#include "random_evidence.h"
#include "testing.h"

using namespace nccl_diag;

namespace {

constexpr const char* step_key = "the step's key";

std::vector<Message> deliver(std::string_view bytes, Channel& to) {
    to.receive(bytes);
    std::vector<Message> messages;
    while (auto message = to.next()) {
        messages.push_back(std::move(*message));
    }
    return messages;
}

std::string refusal(std::string_view bytes, Channel& to) {
    try {
        return deliver(bytes, to).empty() ? "waiting" : "accepted";
    } catch (const ProtocolError& error) {
        return error.what();
    }
}

bool decodes(std::string_view bytes) {
    try {
        decode(bytes);
        return true;
    } catch (const ProtocolError&) {
        return false;
    }
}

/// Two ends that have proved themselves to each other.
struct Conversation {
    Channel client{Channel::End::client, step_key};
    Channel collector{Channel::End::collector, step_key};
    std::string client_opening;

    Conversation() {
        deliver(collector.take_output(), client);
        client_opening = client.take_output();
        deliver(client_opening, collector);
        deliver(collector.take_output(), client);
        REQUIRE((client.authenticated() && collector.authenticated()));
    }

    std::string frame_from_client(const Message& message) {
        client.send(message);
        return client.take_output();
    }
};

}  // namespace

TEST_CASE("any evidence crosses the wire unchanged") {
    Conversation talk;
    for (unsigned seed = 0; seed < 100; ++seed) {
        CAPTURE(seed);
        const auto evidence = RandomFiller(seed).make<Evidence>();
        talk.collector.send(StatusReply{evidence});
        const auto messages = deliver(talk.collector.take_output(), talk.client);
        REQUIRE((std::get<StatusReply>(messages.at(0)).evidence == evidence));
    }
}

TEST_CASE("messages sent before the greeting arrive in order, however the bytes are cut") {
    Channel client(Channel::End::client, step_key), collector(Channel::End::collector, step_key);
    client.send(Capture{1});
    client.send(Capture{2});
    deliver(collector.take_output(), client);
    std::vector<std::uint64_t> numbers;
    for (const char byte : client.take_output()) {
        for (const Message& message : deliver({&byte, 1}, collector)) {
            numbers.push_back(std::get<Capture>(message).number);
        }
    }
    CHECK(numbers == std::vector<std::uint64_t>{1, 2});
}

TEST_CASE("a peer without the step's key gets nothing through") {
    Channel stranger(Channel::End::client, "another key"), collector(Channel::End::collector, step_key);
    stranger.send(StatusRequest{});
    deliver(collector.take_output(), stranger);
    CHECK(refusal(stranger.take_output(), collector) == "wrong key");
    CHECK_FALSE(collector.authenticated());
    CHECK_THROWS_AS(Channel(Channel::End::client, ""), ProtocolError);
}

TEST_CASE("a frame with any byte changed is not accepted") {
    const std::size_t size = Conversation().frame_from_client(Terminate{30}).size();
    for (std::size_t at = 0; at < size; ++at) {
        CAPTURE(at);
        Conversation talk;
        std::string frame = talk.frame_from_client(Terminate{30});
        frame[at] ^= 1;
        REQUIRE(refusal(frame, talk.collector) != "accepted");
    }
}

TEST_CASE("a frame is good only once, in its place, direction and connection") {
    Conversation talk;
    const std::string first = talk.frame_from_client(Capture{1}), second = talk.frame_from_client(Capture{2});
    SECTION("repeated") {
        CHECK(refusal(first, talk.collector) == "accepted");
        CHECK(refusal(first, talk.collector) == "wrong key");
    }
    SECTION("after one that was dropped") {
        CHECK(refusal(second, talk.collector) == "wrong key");
    }
    SECTION("sent back") {
        CHECK(refusal(first, talk.client) == "wrong key");
    }
    SECTION("with its whole conversation, on a new connection") {
        Channel later(Channel::End::collector, step_key);
        CHECK(refusal(talk.client_opening + first, later) == "wrong key");
    }
}

TEST_CASE("an oversized frame is refused at its length, before its content has come") {
    Channel stranger(Channel::End::client, "another key"), collector(Channel::End::collector, step_key);
    CHECK(refusal(stranger.take_output() + std::string("\1\0\0\0", 4), collector) == "message too long");
    Conversation at_limit, beyond;
    CHECK(refusal({"\0\0\0\4", 4}, at_limit.collector) == "waiting");
    CHECK(refusal({"\1\0\0\4", 4}, beyond.collector) == "message too long");
    CHECK(refusal("\xff\xff\xff\xff", beyond.client) == "message too long");
}

TEST_CASE("another program or version is told apart by its greeting") {
    Channel first(Channel::End::collector, step_key), second(Channel::End::collector, step_key);
    CHECK(refusal("GET / HTTP/1.1\r\nHost: localhost\r\n\r\n", first) == "not nccl-diag");
    std::string greeting = Channel(Channel::End::client, step_key).take_output();
    greeting[8] ^= 1;
    CHECK(refusal(greeting, second) == "another version of nccl-diag");
}

TEST_CASE("a malformed message is refused, and never read past its end") {
    const std::string whole = encode(Update{.task = {.node = "n1", .processes = {{.communicators = {{}}}}}});
    REQUIRE(decodes(whole));
    for (std::size_t size = 0; size < whole.size(); ++size) {
        REQUIRE_FALSE(decodes(whole.substr(0, size)));
    }
    CHECK_FALSE(decodes(whole + '\0'));
    CHECK_FALSE(decodes("\x7f"));
    CHECK_FALSE(decodes(std::string(20, '\xff')));
    CHECK_FALSE(decodes(encode(Terminate{std::numeric_limits<double>::quiet_NaN()})));
    CHECK_FALSE(decodes(encode(Update{.task = {.contact = static_cast<Contact>(99)}})));
    // A list that claims four billion entries.
    CHECK_FALSE(decodes(encode(RunConnectTests{}).substr(0, 1) + "\xff\xff\xff\xff\x0f"));
}
