#include "protocol/messages.h"

#include <bit>
#include <cmath>
#include <unordered_map>

#include "evidence/fields.h"
#include "protocol/channel.h"

namespace nccl_diag {

// clang-format off
#define F NCCL_DIAG_FIELD
NCCL_DIAG_FIELDS(TrackProgress, F(count), F(digests_kept), F(digests_added))
NCCL_DIAG_FIELDS(CommunicatorProgress, F(serial), F(changed_at), F(thread), F(in_call), F(calls), F(launches),
    F(started), F(running), F(time_inside), F(peers), F(in_p2p), F(p2p_ops), F(exchanges), F(replays))
NCCL_DIAG_FIELDS(ProcessProgress, F(pid), F(advanced_at), F(activity), F(communicators), F(digests))
NCCL_DIAG_FIELDS(NewSteps, F(pid), F(anchor), F(grade), F(tentative), F(spans))
NCCL_DIAG_FIELDS(Update, F(sent_at), F(task_count), F(task), F(progress), F(lag), F(large), F(brief),
    F(suspended), F(captured), F(goodbye), F(steps), F(profiled))
NCCL_DIAG_FIELDS(SampleInDetail, F(on))
NCCL_DIAG_FIELDS(Capture, F(number))
NCCL_DIAG_FIELDS(RunConnectTests, F(targets))
NCCL_DIAG_FIELDS(Terminate, F(kill_wait), F(pids), F(dump_first))
NCCL_DIAG_FIELDS(Ping)
NCCL_DIAG_FIELDS(DumpRecorders)
NCCL_DIAG_FIELDS(Reject)
NCCL_DIAG_FIELDS(NameKernels)
NCCL_DIAG_FIELDS(SendFullState)
NCCL_DIAG_FIELDS(TakeProfile, F(number), F(steps), F(step_seconds), F(slow_for), F(with_stacks))
NCCL_DIAG_FIELDS(SummaryRequest)
NCCL_DIAG_FIELDS(StatusRequest, F(stacks), F(profile))
NCCL_DIAG_FIELDS(StatusReply, F(evidence))
#undef F
// clang-format on

namespace {

class Encoder {
  public:
    std::string bytes;

    template <class T>
    void put(const T& value) {
        if constexpr (std::is_same_v<T, Moment>) {
            put(value.seconds);
        } else if constexpr (std::is_floating_point_v<T>) {
            put_number(std::bit_cast<std::uint64_t>(value));
        } else if constexpr (std::is_same_v<T, int>) {
            put_number(static_cast<std::uint32_t>(value));
        } else if constexpr (std::is_scalar_v<T>) {
            put_number(static_cast<std::uint64_t>(value));
        } else if constexpr (std::is_same_v<T, std::string>) {
            put_number(value.size());
            bytes += value;
        } else if constexpr (std::is_same_v<T, Frames>) {
            // A list of frames is sent as its number in this message, followed by its frames the first time.
            const auto [known, fresh] = lists_.try_emplace(value.identity(), lists_.size());
            put_number(known->second);
            if (fresh) put(value.all());
        } else if constexpr (is_a<T, std::optional>) {
            put(value.has_value());
            if (value) put(*value);
        } else if constexpr (is_a<T, std::pair>) {
            put(value.first);
            put(value.second);
        } else if constexpr (Record<T>) {
            fields([this](const char*, const auto& field) { this->put(field); }, value);
        } else {
            if constexpr (is_a<T, std::vector> || is_a<T, std::map>) put_number(value.size());
            for (const auto& item : value) {
                put(item);
            }
        }
    }

  private:
    void put_number(std::uint64_t number) {
        for (; number >= 0x80; number >>= 7) {
            bytes += static_cast<char>(number | 0x80);
        }
        bytes += static_cast<char>(number);
    }

    std::unordered_map<const void*, std::size_t> lists_;
};

class Decoder {
  public:
    explicit Decoder(std::string_view bytes) : rest_(bytes) {}

    bool done() const { return rest_.empty(); }

    template <class T>
    T take() {
        T value{};
        get(value);
        return value;
    }

  private:
    template <class T>
    void get(T& value) {
        if constexpr (std::is_same_v<T, Moment>) {
            get(value.seconds);
        } else if constexpr (std::is_floating_point_v<T>) {
            value = std::bit_cast<T>(number());
            require(std::isfinite(value));
        } else if constexpr (std::is_enum_v<T>) {
            const std::uint64_t index = number();
            require(index < names_of(value).size());
            value = static_cast<T>(index);
        } else if constexpr (std::is_scalar_v<T>) {
            value = static_cast<T>(number());
        } else if constexpr (std::is_same_v<T, std::string>) {
            const std::size_t size = length();
            value = rest_.substr(0, size);
            rest_.remove_prefix(size);
        } else if constexpr (std::is_same_v<T, Frames>) {
            const std::uint64_t place = number();
            require(place <= lists_.size());
            if (place == lists_.size()) lists_.emplace_back(take<std::vector<Frame>>());
            value = lists_[place];
        } else if constexpr (is_a<T, std::optional>) {
            if (take<bool>()) get(value.emplace());
        } else if constexpr (is_a<T, std::vector>) {
            std::size_t left = length();
            // Growing would leave spare room in what the collector keeps for every rank.
            for (value.reserve(std::min<std::size_t>(left, 64)); left > 0; --left) {
                get(value.emplace_back());
            }
        } else if constexpr (is_a<T, std::map>) {
            for (std::size_t left = length(); left > 0; --left) {
                get(value[take<typename T::key_type>()]);
            }
        } else if constexpr (Record<T>) {
            fields([this](const char*, auto& field) { this->get(field); }, value);
        } else {
            for (auto& item : value) {
                get(item);
            }
        }
    }

    static void require(bool valid) {
        if (!valid) throw ProtocolError("malformed message");
    }

    std::uint64_t number() {
        const std::string_view bytes = rest_.substr(0, 10);
        std::uint64_t value = 0;
        for (std::size_t place = 0;; ++place) {
            require(place < bytes.size());
            const auto byte = static_cast<std::uint8_t>(bytes[place]);
            value |= std::uint64_t{byte & 0x7fU} << (7 * place);
            if (byte >= 0x80) continue;
            rest_.remove_prefix(place + 1);
            return value;
        }
    }

    std::size_t length() {
        const std::uint64_t size = number();
        require(size <= rest_.size());
        return size;
    }

    std::string_view rest_;
    std::vector<Frames> lists_;
};

template <std::size_t Index = 0>
Message decode_kind(std::size_t kind, Decoder& decoder) {
    if constexpr (Index == std::variant_size_v<Message>) {
        throw ProtocolError("unknown kind of message");
    } else {
        if (kind == Index) return decoder.take<std::variant_alternative_t<Index, Message>>();
        return decode_kind<Index + 1>(kind, decoder);
    }
}

/// The names of all that a T holds, in their order on the wire.
template <class T>
std::string layout_of() {
    std::string layout;
    if constexpr (std::is_enum_v<T>) {
        for (const char* name : names_of(T{})) {
            layout += name;
        }
    } else if constexpr (std::is_same_v<T, Frames>) {
        layout = layout_of<Frame>();
    } else if constexpr (is_a<T, std::optional> || is_a<T, std::vector>) {
        layout = (is_a<T, std::optional> ? "?" : "*") + layout_of<typename T::value_type>();
    } else if constexpr (Record<T>) {
        const T record{};
        fields([&]<class Field>(const char* name, const Field&) { layout += name + layout_of<Field>(); },
               record);
    }
    return layout;
}

template <class... Kinds>
std::uint32_t hash_kinds(std::type_identity<std::variant<Kinds...>> /*messages*/) {
    std::uint32_t hash = 2166136261U;
    for (const unsigned char letter : (layout_of<Kinds>() + ...)) {
        hash = (hash ^ letter) * 16777619U;
    }
    return hash;
}

}  // namespace

std::string encode(const Message& message) {
    Encoder encoder;
    encoder.put(message.index());
    std::visit([&](const auto& content) { encoder.put(content); }, message);
    return std::move(encoder.bytes);
}

Message decode(std::string_view bytes) {
    Decoder decoder(bytes);
    Message message = decode_kind(decoder.take<std::size_t>(), decoder);
    if (!decoder.done()) throw ProtocolError("malformed message");
    return message;
}

std::uint32_t wire_version() {
    static const std::uint32_t version = hash_kinds(std::type_identity<Message>{});
    return version;
}

}  // namespace nccl_diag
