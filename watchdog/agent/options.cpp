#include "agent/options.h"

#include <fmt/core.h>

#include <charconv>
#include <map>
#include <optional>
#include <stdexcept>

namespace nccl_diag {
namespace {

class Given {
  public:
    explicit Given(const std::vector<std::string>& arguments) {
        for (std::size_t at = 0; at < arguments.size(); at += 2) {
            if (at + 1 == arguments.size()) throw std::invalid_argument(arguments[at] + " needs a value");
            values_[arguments[at]] = arguments[at + 1];
        }
    }

    std::string text(const std::string& name, const std::optional<std::string>& otherwise = {}) {
        if (auto found = values_.extract(name)) return std::move(found.mapped());
        if (!otherwise) throw std::invalid_argument(name + " is required");
        return *otherwise;
    }

    int number(const std::string& name, int least, std::optional<int> otherwise = {}) {
        if (otherwise && !values_.contains(name)) return *otherwise;
        const std::string digits = text(name);
        int value = 0;
        const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), value);
        if (error == std::errc{} && *end == '\0' && value >= least) return value;
        throw std::invalid_argument(
            fmt::format("{} needs a number from {} up, not '{}'", name, least, digits));
    }

    void refuse_the_rest() const {
        if (!values_.empty()) throw std::invalid_argument("unknown option " + values_.begin()->first);
    }

  private:
    std::map<std::string, std::string> values_;
};

}  // namespace

AgentOptions parse_agent_options(const std::vector<std::string>& arguments) {
    Given given(arguments);
    AgentOptions options{.task_pid = given.number("--task-pid", 1),
                         .task = given.number("--task", 0),
                         .task_count = given.number("--task-count", 1),
                         .ledger_fd = given.number("--ledger-fd", 0),
                         .exit_fd = given.number("--exit-fd", 0, -1),
                         .node = given.text("--node"),
                         .collector = given.text("--collector", ""),
                         .log_dir = given.text("--log-dir", ""),
                         .user_level = given.text("--user-level", ""),
                         .step = given.text("--step"),
                         .dir = given.text("--dir")};
    given.refuse_the_rest();
    return options;
}

}  // namespace nccl_diag
