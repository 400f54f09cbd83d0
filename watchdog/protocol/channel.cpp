#include "protocol/channel.h"

#include <endian.h>
#include <sodium.h>
#include <sys/random.h>

#include <cstring>
#include <utility>

namespace nccl_diag {
namespace {

constexpr std::string_view magic = "nccldiag";
constexpr std::size_t nonce_size = 16;
constexpr std::size_t tag_size = 32;
constexpr std::size_t word_size = 4;
constexpr std::size_t max_from_client_size = std::size_t{64} << 20;
constexpr std::size_t max_from_collector_size = std::size_t{1} << 30;

std::string word(std::uint32_t number) {
    number = htole32(number);
    return {reinterpret_cast<const char*>(&number), word_size};
}

std::uint32_t word_at(std::string_view bytes) {
    std::uint32_t number = 0;
    std::memcpy(&number, bytes.data(), word_size);
    return le32toh(number);
}

const unsigned char* unsigned_bytes(std::string_view text) {
    return reinterpret_cast<const unsigned char*>(text.data());
}

std::string hmac(std::string_view key, std::string_view head, std::string_view rest) {
    crypto_auth_hmacsha256_state state;
    crypto_auth_hmacsha256_init(&state, unsigned_bytes(key), key.size());
    crypto_auth_hmacsha256_update(&state, unsigned_bytes(head), head.size());
    crypto_auth_hmacsha256_update(&state, unsigned_bytes(rest), rest.size());
    std::string result(tag_size, '\0');
    crypto_auth_hmacsha256_final(&state, reinterpret_cast<unsigned char*>(result.data()));
    return result;
}

/// BLAKE2b, since HMAC-SHA256 would take a seventh of a large step's collector's time.
std::string keyed_hash(std::string_view key, std::string_view head, std::string_view rest) {
    [[maybe_unused]] static const int sodium_initialised = sodium_init();
    crypto_generichash_state state;
    crypto_generichash_init(&state, unsigned_bytes(key), key.size(), tag_size);
    crypto_generichash_update(&state, unsigned_bytes(head), head.size());
    crypto_generichash_update(&state, unsigned_bytes(rest), rest.size());
    std::string result(tag_size, '\0');
    crypto_generichash_final(&state, reinterpret_cast<unsigned char*>(result.data()), tag_size);
    return result;
}

}  // namespace

std::string derived_key(std::string_view secret, std::string_view purpose) {
    std::string digits(2 * tag_size, '0');
    sodium_bin2hex(digits.data(), digits.size() + 1, unsigned_bytes(hmac(secret, "key for ", purpose)),
                   tag_size);
    return digits;
}

Channel::Channel(End end, std::string key, std::uint32_t mark)
    : end_(end), key_(std::move(key)), own_nonce_(word(mark)) {
    if (key_.empty()) throw ProtocolError("the step has no key");
    key_ = hmac(key_, "key for ", "messages");  // BLAKE2b's keys have a limited length.
    own_nonce_.resize(nonce_size);
    if (getentropy(&own_nonce_[word_size], nonce_size - word_size) != 0)
        throw ProtocolError("no random numbers");
    output_ = std::string(magic) + word(wire_version()) + own_nonce_;
}

std::uint32_t Channel::peer_mark() const {
    return word_at(peer_nonce_);
}

void Channel::send(const Message& message) {
    if (peer_nonce_.empty()) {
        waiting_.push_back(encode(message));
    } else {
        seal(encode(message));
    }
}

std::string Channel::take_output() {
    return std::exchange(output_, {});
}

void Channel::receive(std::string_view bytes) {
    input_.erase(0, std::exchange(consumed_, 0));
    if (input_.empty() && input_.capacity() > 4 * bytes.size()) input_.shrink_to_fit();
    input_ += bytes;
}

std::optional<Message> Channel::next() {
    if (peer_nonce_.empty() && !read_greeting()) return std::nullopt;
    for (;;) {
        const std::string_view rest = std::string_view(input_).substr(consumed_);
        if (rest.size() < word_size) return std::nullopt;
        const std::size_t size = word_at(rest);
        // The first frame is empty, so a peer without the key cannot make us hold more than a few bytes.
        const std::size_t largest = end_ == End::collector ? max_from_client_size : max_from_collector_size;
        if (size > (authenticated() ? largest : 0)) throw ProtocolError("message too long");
        if (rest.size() < word_size + size + tag_size) return std::nullopt;

        const std::string_view payload = rest.substr(word_size, size);
        const std::string expected =
            tag(end_ == End::client ? End::collector : End::client, received_, payload);
        if (sodium_memcmp(expected.data(), payload.data() + size, tag_size) != 0)
            throw ProtocolError("wrong key");
        consumed_ += word_size + size + tag_size;
        if (received_++ > 0) return decode(payload);
    }
}

bool Channel::read_greeting() {
    const std::size_t size = magic.size() + word_size + nonce_size;
    if (input_.size() < size) return false;
    if (!input_.starts_with(magic)) throw ProtocolError("not nccl-diag");
    greeted_ = true;
    if (word_at(std::string_view(input_).substr(magic.size())) != wire_version()) {
        throw ProtocolError("another version of nccl-diag");
    }
    peer_nonce_ = input_.substr(size - nonce_size, nonce_size);
    consumed_ = size;
    seal({});
    for (const std::string& payload : std::exchange(waiting_, {})) {
        seal(payload);
    }
    return true;
}

void Channel::seal(std::string_view payload) {
    output_ += word(static_cast<std::uint32_t>(payload.size()));
    output_ += payload;
    output_ += tag(end_, sent_++, payload);
}

std::string Channel::tag(End sender, std::uint64_t counter, std::string_view payload) const {
    std::string covered = end_ == End::client ? own_nonce_ + peer_nonce_ : peer_nonce_ + own_nonce_;
    covered += sender == End::client ? 'a' : 'c';
    covered += word(static_cast<std::uint32_t>(counter)) + word(static_cast<std::uint32_t>(counter >> 32));
    return keyed_hash(key_, covered, payload);
}

}  // namespace nccl_diag
