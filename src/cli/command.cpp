#include "cli/command.h"

#include <unistd.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <span>

namespace nccl_diag {
namespace {

/// CLI11 would take "[0,1]" for a list of two. It leaves alone a word that begins with this mark, which is
/// removed again after parsing.
constexpr char verbatim = '\x01';

std::vector<std::string> marked_in_reverse(int argc, char** argv) {
    std::vector<std::string> words;
    bool options_ended = false;
    for (const std::string word : std::span(argv, argc).subspan(argc > 0 ? 1 : 0)) {
        const bool marked = options_ended || word.starts_with('[') || word.starts_with(verbatim);
        words.push_back(marked ? verbatim + word : word);
        options_ended |= word == "--";
    }
    std::ranges::reverse(words);
    return words;
}

std::string unmarked(const std::string& word) {
    return word.substr(word.starts_with(verbatim) ? 1 : 0);
}

CommandHelp help_of(const CLI::App& app, const Command::OptionSet& trailing) {
    CommandHelp help{.name = app.get_name(), .description = app.get_description()};
    for (const CLI::Option* option : app.get_options()) {
        if (option->get_group().empty() || option == app.get_help_ptr()) continue;
        OptionHelp& shown =
            help.options.emplace_back(OptionHelp{.text = option->get_description(),
                                                 .required = option->get_required(),
                                                 .repeats = option->get_items_expected_max() > 1,
                                                 .after_dashes = trailing.contains(option)});
        for (const std::string& name : option->get_snames())
            shown.names.push_back("-" + name);
        for (const std::string& name : option->get_lnames())
            shown.names.push_back("--" + name);
        if (shown.names.empty())
            shown.names.push_back(option->get_name(true));
        else if (option->get_items_expected_max() > 0)
            shown.kind = option->get_type_name();
    }
    for (const CLI::App* command : app.get_subcommands({})) {
        if (!command->get_group().empty()) help.commands.push_back(help_of(*command, trailing));
    }
    return help;
}

}  // namespace

Command& Command::flag(const std::string& name, bool& value, const std::string& help) {
    app_.add_flag(name, value, help);
    return *this;
}

Command& Command::hidden_flag(const std::string& name, bool& value) {
    app_.add_flag(name, value)->group("");
    return *this;
}

Command& Command::hide() {
    app_.group("");
    return *this;
}

Command& Command::option(const std::string& name, const std::string& kind, std::string& value,
                         const std::string& help) {
    app_.add_option(name, value, help)->type_name(kind)->transform(unmarked);
    return *this;
}

Command& Command::option(const std::string& name, const std::string& kind, int& value, int min_value,
                         int max_value, const std::string& help) {
    app_.add_option(name, value, help)
        ->type_name(kind)
        ->check(CLI::Range(min_value, max_value).description(""));
    return *this;
}

Command& Command::argument(const std::string& name, std::string& value, const std::string& help,
                           bool required) {
    app_.add_option(name, value, help)->type_name("")->required(required)->transform(unmarked);
    return *this;
}

Command& Command::arguments(const std::string& name, std::vector<std::string>& values,
                            const std::string& help, bool required) {
    const auto take = [&values](const std::vector<std::string>& words) {
        std::ranges::transform(words, std::back_inserter(values), unmarked);
    };
    app_.add_option_function<std::vector<std::string>>(name, take, help)->type_name("")->required(required);
    return *this;
}

Command& Command::trailing_arguments(const std::string& name, std::vector<std::string>& values,
                                     const std::string& help, bool required) {
    arguments(name, values, help, required);
    trailing_.insert(app_.get_option(name));
    return *this;
}

Commands::Commands()
    : app_(std::make_unique<CLI::App>("Names the rank, node or setting behind a hung NCCL job.",
                                      "nccl-diag")) {
    app_->set_version_flag("--version", "nccl-diag " NCCL_DIAG_VERSION);
    app_->require_subcommand(0, 1);
    app_->footer(std::string("Exit status: ") + statuses_text +
                 " run and supervise give their command's status.");
}

Commands::~Commands() = default;

Command Commands::add(const std::string& name, const std::string& description, std::function<int()> action) {
    CLI::App* command = app_->add_subcommand(name, description);
    command->callback([this, action = std::move(action)] { chosen_ = action; });
    return {*command, trailing_};
}

CommandHelp Commands::help() const {
    return help_of(*app_, trailing_);
}

int Commands::run(int argc, char** argv) try {
    app_->parse(marked_in_reverse(argc, argv));
    if (chosen_) return chosen_();
    write_all(STDERR_FILENO, app_->help());
    return status_refused;
} catch (const CLI::Success& request) {
    return app_->exit(request);
} catch (const CLI::ParseError& error) {
    std::string message = error.what();
    std::erase(message, verbatim);
    const auto takes_command = [&](const CLI::App* command) {
        return std::ranges::any_of(command->get_options(),
                                   [&](auto* option) { return trailing_.contains(option); });
    };
    const bool may_lack_dashes = dynamic_cast<const CLI::ExtrasError*>(&error) != nullptr &&
                                 std::ranges::any_of(app_->get_subcommands(), takes_command);
    complain(message + (may_lack_dashes ? "; put -- before another program's arguments, or see --help"
                                        : "; see --help"));
    return status_refused;
}

}  // namespace nccl_diag
