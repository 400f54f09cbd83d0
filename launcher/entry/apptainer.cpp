#include "launcher/entry/entry.h"

#include <unistd.h>

#include <algorithm>
#include <utility>

#include "launcher/watch_variables.h"
#include "util/files.h"

namespace nccl_diag {
namespace {

constexpr const char* folder_inside = "/.nccl-diag";
constexpr const char* script_inside = "/.singularity.d/env/99-zz-nccl-diag.sh";
constexpr std::size_t max_file_length = std::size_t{1} << 20;

/// What the user's command asks of Apptainer. When in doubt, it errs towards mounting and setting less.
class Request {
  public:
    explicit Request(const Invocation& given) : variables_(given.variables) {
        const auto& words = given.words;
        const auto is_option = [&](std::size_t at) { return words[at].starts_with('-'); };
        while (verb < words.size() && is_option(verb)) {
            verb += words[verb] == "-c" || words[verb] == "--config" ? 2 : 1;
        }
        if (verb >= words.size()) return;
        starts_container = words[verb] == "exec" || words[verb] == "run" || words[verb] == "shell";
        // A word that follows no option is no option's value, so it is the image or comes after it.
        for (std::size_t at = verb + 1; at < words.size(); ++at) {
            options_.push_back(words[at]);
            if (!is_option(at) && !is_option(at - 1)) break;
        }
    }

    bool has(const std::string& option, char letter, const std::string& variable) const {
        const auto names_it = [&](const std::string& word) {
            if (word.starts_with("--")) return word == option || word.starts_with(option + "=");
            return word.starts_with('-') &&
                   word.substr(0, word.find_first_of("/=")).find(letter) != std::string::npos;
        };
        return std::ranges::any_of(options_, names_it) || !setting(variable).empty();
    }

    bool mentions(std::string_view text) const {
        return std::ranges::any_of(options_,
                                   [&](auto& word) { return word.find(text) != std::string::npos; });
    }

    /// Whether the user gives the container a value of their own for this variable.
    bool sets(const std::string& name) const {
        std::string assignments = "\n";
        for (std::size_t at = 0; at < options_.size(); ++at) {
            const std::string& word = options_[at];
            assignments += word + "\n";
            if (word.starts_with("--env-file=")) assignments += text_of(word.substr(word.find('=') + 1));
            if (at > 0 && options_[at - 1] == "--env-file") assignments += text_of(word);
        }
        assignments += text_of(setting("ENV_FILE"));
        const auto follows = [&](char before) {
            return assignments.find(before + name + "=") != std::string::npos;
        };
        return variables_.contains("APPTAINERENV_" + name) || variables_.contains("SINGULARITYENV_" + name) ||
               std::ranges::any_of(std::string_view("\n ,="), follows);
    }

    static std::string text_of(const std::string& path) {
        return read_plain_file(path, max_file_length).value_or("") + "\n";
    }

    std::size_t verb = 1;
    bool starts_container = false;

  private:
    std::string setting(const std::string& name) const {
        return variable_text(variables_, "APPTAINER_" + name) +
               variable_text(variables_, "SINGULARITY_" + name);
    }

    const Variables& variables_;
    std::vector<std::string> options_;
};

/// The site's apptainer.conf or singularity.conf, without blanks.
std::string site_config(const std::string& program) {
    const std::string name = program.substr(program.rfind('/') + 1);
    const std::string prefix = program.substr(0, program.rfind("/bin/"));
    const std::string file = "/etc/" + name + "/" + name + ".conf";
    std::string text = Request::text_of(access((prefix + file).c_str(), R_OK) == 0 ? prefix + file : file);
    std::erase_if(text, [](char letter) { return letter == ' ' || letter == '\t'; });
    return "\n" + text;
}

bool denies(const std::string& config, const std::string& key) {
    return config.find("\n" + key + "=no") != std::string::npos;
}

/// Whether we may add bind mounts. Apptainer fails if it cannot make a mount point.
bool takes_mounts(const Request& request, const std::string& config, const std::string& own_folder) {
    return !request.has("--writable", 'w', "WRITABLE") && !denies(config, "userbindcontrol") &&
           !(denies(config, "enableoverlay") && denies(config, "enableunderlay")) &&
           own_folder.find_first_of(":,") == std::string::npos;
}

/// Moves our variables out of `variables` into the result.
ContainerEnv take_container_env(Variables& variables) {
    const VariableChanges undoing = undo_changes(variables);
    Variables ours;
    for (const auto& [name, earlier] : undoing) {
        if (name != "NCCL_DIAG_UNDO") ours[name] = variable_text(variables, name);
    }
    ContainerEnv container = ContainerEnv::of(std::move(ours));
    if (variable_text(variables, "LD_PRELOAD").find(probe_file) != std::string::npos)
        container.probe = probe_file;
    Variables outside = without_probe(with_changes(variables, undoing));
    for (const char* name : {"NCCL_DIAG_AGENT", "NCCL_DIAG_GRANTED"}) {
        if (variables.contains(name)) container.settings[name] = variables[name];
        outside.erase(name);
    }
    variables = std::move(outside);
    return container;
}

}  // namespace

Invocation prepare_apptainer(Invocation given, const std::string& own_folder) {
    ContainerEnv container = take_container_env(given.variables);
    const Request request(given);
    given.variables =
        with_changes(given.variables, undoable_changes(given.variables, container.plain_settings()));
    if (!request.starts_container) return given;

    std::erase_if(container.settings, [&](const auto& variable) { return request.sets(variable.first); });
    const std::string config = site_config(given.program);
    const bool joins = request.mentions("instance://");
    Variables forwarded = container.plain_settings();
    if (!joins && takes_mounts(request, config, own_folder)) {
        const std::string folder_mount = own_folder + ":" + folder_inside + ":ro";
        const std::string script_mount = own_folder + "/apptainer-env.sh:" + script_inside + ":ro";
        given.words.insert(given.words.begin() + static_cast<long>(request.verb) + 1,
                           {"--bind", folder_mount, "--bind", script_mount});
        if (!container.probe.empty()) container.probe = std::string(folder_inside).append(probe_file);
        forwarded = {{container_env_variable, container.encoded()}};
    }
    const std::string prefix = given.program.ends_with("singularity") ? "SINGULARITYENV_" : "APPTAINERENV_";
    for (const auto& [name, value] : forwarded) {
        // Values with these characters are left out, since Apptainer's shell would evaluate them.
        if (value.find_first_of("$`\\") == std::string::npos && !request.sets(name))
            given.variables[prefix + name] = value;
    }
    return given;
}

}  // namespace nccl_diag
