#include "cli/command.h"

#include <unistd.h>

#include <CLI/CLI.hpp>
#include <cstring>

#include "posix/files.h"

namespace nccl_diag {

Command& Command::flag(const std::string& name, bool& value, const std::string& help) {
    app_.add_flag(name, value, help);
    return *this;
}

Command& Command::option(const std::string& name, const std::string& kind, std::string& value,
                         const std::string& help) {
    app_.add_option(name, value, help)->type_name(kind);
    return *this;
}

Command& Command::option(const std::string& name, const std::string& kind, int& value, int least, int most,
                         const std::string& help) {
    app_.add_option(name, value, help)->type_name(kind)->check(CLI::Range(least, most).description(""));
    return *this;
}

Command& Command::argument(const std::string& name, std::string& value, const std::string& help,
                           bool required) {
    app_.add_option(name, value, help)->type_name("")->required(required);
    return *this;
}

Command& Command::arguments(const std::string& name, std::vector<std::string>& values,
                            const std::string& help, bool required) {
    app_.add_option(name, values, help)->type_name("")->required(required);
    return *this;
}

Commands::Commands()
    : app_(std::make_unique<CLI::App>("Names the rank, node or setting behind a hung NCCL job.",
                                      "nccl-diag")) {
    app_->set_version_flag("--version", "nccl-diag " NCCL_DIAG_VERSION);
    app_->require_subcommand(0, 1);
    app_->footer("Exit status: 0 for nothing wrong, 1 for a finding, 2 for bad usage or unreadable input.");
}

Commands::~Commands() = default;

Command Commands::add(const std::string& name, const std::string& description, std::function<int()> action) {
    CLI::App* command = app_->add_subcommand(name, description);
    command->callback([this, action = std::move(action)] { chosen_ = action; });
    return Command(*command);
}

int Commands::run(int argc, char** argv) try {
    app_->parse(argc, argv);
    if (chosen_) return chosen_();
    write_all(STDERR_FILENO, app_->help());
    return status_refused;
} catch (const CLI::Success& request) {
    return app_->exit(request);
} catch (const CLI::ParseError& error) {
    complain(std::string(error.what()) + "; see --help");
    return status_refused;
}

void print(const std::string& text) {
    if (!write_all(STDOUT_FILENO, text))
        throw Refusal(std::string("cannot write the output: ") + std::strerror(errno));
}

}  // namespace nccl_diag
