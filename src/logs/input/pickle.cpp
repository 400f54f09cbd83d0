#include <fmt/core.h>

#include <algorithm>
#include <unordered_map>

#include "logs/input/byte_source.h"
#include "logs/input/values.h"

namespace nccl_diag::logs {
namespace {

/// The opcodes of protocols 2 to 5 that only build data.
enum class Opcode : unsigned char {
    mark = '(',
    stop = '.',
    empty_tuple = ')',
    bytes = 'B',
    short_bytes = 'C',
    real = 'G',
    int4 = 'J',
    int1 = 'K',
    int2 = 'M',
    none = 'N',
    unicode = 'X',
    empty_list = ']',
    append = 'a',
    appends = 'e',
    get1 = 'h',
    get4 = 'j',
    put1 = 'q',
    put4 = 'r',
    set_item = 's',
    tuple = 't',
    set_items = 'u',
    empty_dict = '}',
    protocol = 0x80,
    tuple1 = 0x85,
    tuple2 = 0x86,
    tuple3 = 0x87,
    yes = 0x88,
    no = 0x89,
    long1 = 0x8a,
    short_unicode = 0x8c,
    memoize = 0x94,
    frame = 0x95,
};

class Unpickler {
  public:
    explicit Unpickler(std::string_view bytes) : rest_(bytes) {}

    Values run() {
        for (Opcode opcode{}; (opcode = static_cast<Opcode>(integer(1))) != Opcode::stop;) {
            step(opcode);
            if (std::max({stack_.size(), marks_.size(), memo_.size()}) > max_dump_values) damaged();
        }
        values_.root = top();
        return std::move(values_);
    }

  private:
    using Kind = Values::Kind;

    [[noreturn]] static void damaged() { throw UnreadableInput("the pickle is damaged or cut short"); }

    std::string_view take(std::uint64_t count) {
        if (count > rest_.size()) damaged();
        const std::string_view taken = rest_.substr(0, count);
        rest_.remove_prefix(count);
        return taken;
    }

    std::uint64_t integer(std::size_t size) {
        const std::string_view bytes = take(size).substr(0, sizeof(std::uint64_t));
        std::uint64_t value = 0;
        for (auto byte = bytes.rbegin(); byte != bytes.rend(); ++byte) {
            value = value << 8 | static_cast<unsigned char>(*byte);
        }
        return value;
    }

    std::int64_t signed_integer(std::size_t size) {
        const std::size_t unused = size == 0 || size >= 8 ? 0 : 64 - 8 * size;
        return static_cast<std::int64_t>(integer(size) << unused) >> unused;
    }

    std::uint32_t top() const {
        if (stack_.empty()) damaged();
        return stack_.back();
    }

    void push(Kind kind, std::int64_t number = 0) { stack_.push_back(values_.add(kind, number)); }
    void push_text(std::size_t length_size) {
        stack_.push_back(values_.add_text(take(integer(length_size))));
    }

    std::size_t since_mark() {
        if (marks_.empty() || marks_.back() > stack_.size()) damaged();
        const std::size_t count = stack_.size() - marks_.back();
        marks_.pop_back();
        return count;
    }

    /// Moves the top `count` values into the container below them.
    void fill(Kind kind, std::size_t count) {
        if (count >= stack_.size()) damaged();
        const auto first = stack_.end() - static_cast<std::ptrdiff_t>(count);
        Values::Node& container = values_.nodes[*(first - 1)];
        if (container.kind != kind) damaged();
        container.items.insert(container.items.end(), first, stack_.end());
        stack_.erase(first, stack_.end());
    }

    void make_tuple(std::size_t count) {
        if (count > stack_.size()) damaged();
        stack_.insert(stack_.end() - static_cast<std::ptrdiff_t>(count), values_.add(Kind::list));
        fill(Kind::list, count);
    }

    void remember(std::uint64_t key) { memo_[key] = top(); }

    void recall(std::uint64_t key) {
        const auto found = memo_.find(key);
        if (found == memo_.end()) damaged();
        stack_.push_back(found->second);
    }

    void step(Opcode opcode) {
        using enum Opcode;
        // clang-format off
        switch (opcode) {
            case protocol: take(1); return;
            case frame: take(8); return;
            case mark: return marks_.push_back(stack_.size());
            case real: take(8); [[fallthrough]];
            case none: return stack_.push_back(0);
            case yes: return push(Kind::number, 1);
            case no: return push(Kind::number, 0);
            case int1: return push(Kind::number, static_cast<std::int64_t>(integer(1)));
            case int2: return push(Kind::number, static_cast<std::int64_t>(integer(2)));
            case int4: return push(Kind::number, signed_integer(4));
            case long1: return push(Kind::number, signed_integer(integer(1)));
            case short_bytes: case short_unicode: return push_text(1);
            case bytes: case unicode: return push_text(4);
            case empty_list: case empty_tuple: return push(Kind::list);
            case empty_dict: return push(Kind::dict);
            case append: return fill(Kind::list, 1);
            case appends: return fill(Kind::list, since_mark());
            case set_item: return fill(Kind::dict, 2);
            case set_items: return fill(Kind::dict, since_mark());
            case tuple: return make_tuple(since_mark());
            case tuple1: return make_tuple(1);
            case tuple2: return make_tuple(2);
            case tuple3: return make_tuple(3);
            case put1: return remember(integer(1));
            case put4: return remember(integer(4));
            case memoize: return remember(memo_.size());
            case get1: return recall(integer(1));
            case get4: return recall(integer(4));
            case stop: return;
        }
        // clang-format on
        throw UnreadableInput(
            fmt::format("the pickle holds more than plain data (opcode {:#04x}), so it is "
                        "no flight recorder's dump; nothing in it was run",
                        static_cast<unsigned>(opcode)));
    }

    std::string_view rest_;
    Values values_;
    std::vector<std::uint32_t> stack_;
    std::vector<std::size_t> marks_;
    std::unordered_map<std::uint64_t, std::uint32_t> memo_;
};

}  // namespace

Values parse_pickle(std::string_view bytes) {
    return Unpickler(bytes).run();
}

}  // namespace nccl_diag::logs
