#pragma once

#include <functional>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "util/complain.h"

// CLI11 is too heavy to compile once for each subcommand.
namespace CLI {
class App;
class Option;
}  // namespace CLI

namespace nccl_diag {

inline constexpr int status_fine = 0;
inline constexpr int status_found = 1;    ///< A verdict other than healthy, an error or a failed check.
inline constexpr int status_refused = 2;  ///< Bad usage or unreadable input.
inline constexpr const char* statuses_text =
    "0 for nothing wrong or only warnings, 1 for a fault or an error, 2 for bad usage or unreadable input.";

/// What the help says of an option or argument.
struct OptionHelp {
    std::vector<std::string> names;  ///< With their dashes; of an argument, its one name.
    std::string kind;                ///< Of an option's value; empty for a flag or an argument.
    std::string text;
    bool required = false;
    bool repeats = false;
    bool after_dashes = false;

    bool is_argument() const { return !names.front().starts_with('-'); }
};

struct CommandHelp {
    std::string name;
    std::string description;
    std::vector<OptionHelp> options;
    std::vector<CommandHelp> commands;
};

/// One subcommand's arguments. The variables must outlive the parsing.
class Command {
  public:
    using OptionSet = std::set<const CLI::Option*>;

    Command(CLI::App& app, OptionSet& trailing) : app_(app), trailing_(trailing) {}

    Command& flag(const std::string& name, bool& value, const std::string& help);
    /// For our own use: in no help or manual.
    Command& hidden_flag(const std::string& name, bool& value);
    Command& hide();
    /// `kind` names the value in the help: "FILE".
    Command& option(const std::string& name, const std::string& kind, std::string& value,
                    const std::string& help);
    Command& option(const std::string& name, const std::string& kind, int& value, int min_value,
                    int max_value, const std::string& help);
    Command& argument(const std::string& name, std::string& value, const std::string& help,
                      bool required = true);
    Command& arguments(const std::string& name, std::vector<std::string>& values, const std::string& help,
                       bool required = true);
    /// The same, for words that follow "--".
    Command& trailing_arguments(const std::string& name, std::vector<std::string>& values,
                                const std::string& help, bool required = true);

  private:
    CLI::App& app_;
    OptionSet& trailing_;
};

class Commands {
  public:
    Commands();
    ~Commands();

    /// `action` runs after parsing, and returns the exit status.
    Command add(const std::string& name, const std::string& description, std::function<int()> action);

    /// The parser's own definitions, without what is hidden.
    CommandHelp help() const;

    int run(int argc, char** argv);

  private:
    std::unique_ptr<CLI::App> app_;
    Command::OptionSet trailing_;  ///< The arguments that follow "--".
    std::function<int()> chosen_;
};

void add_demo(Commands& commands);
void add_diff(Commands& commands);
void add_doctor(Commands& commands);
void add_env(Commands& commands);
void add_check(Commands& commands);
void add_topo(Commands& commands);
void add_bench(Commands& commands);
void add_sweep(Commands& commands);
void add_fabric(Commands& commands);
void add_bisect(Commands& commands);
void add_manual(Commands& commands);
void add_report(Commands& commands);
void add_run(Commands& commands);
void add_status(Commands& commands);
void add_supervise(Commands& commands);

}  // namespace nccl_diag
