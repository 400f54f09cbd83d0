#include "report/commands/output.h"

#include "cli/command.h"

namespace nccl_diag {
namespace {

struct EnvArguments : EnvRequest {
    bool exports = false, json = false;
};

int run_env(const EnvArguments& arguments) {
    const EnvAnswer answer = check_environment(arguments);
    if (arguments.exports && !arguments.json) write_all(STDERR_FILENO, env_export_notes(answer));
    print(arguments.json      ? env_json(answer)
          : arguments.exports ? env::export_lines(answer.plan)
                              : env_text(answer));
    return any_error(answer.findings) ? status_found : status_fine;
}

}  // namespace

void add_env(Commands& commands) {
    const auto given = std::make_shared<EnvArguments>();
    commands
        .add("env", "Validate NCCL's settings, and show what a step would get",
             [=] { return run_env(*given); })
        .argument("SCRIPT", given->script, "A job script to check, which is not run", false)
        .option("--nodes,-N", "N", given->nodes, 1, 1'000'000, "The step's nodes (the script's or Slurm's)")
        .flag("--no-host", given->no_host, "Skip this machine's devices, limits and files")
        .option("--nccl-diag", "MODE[,KEY=VALUE...]", given->request,
                "The request to plan for (the script's, NCCL_DIAG, or on)")
        .option("--nccl-version", "X.Y.Z", given->release, "NCCL's release (that of the library found)")
        .option("--site", "FILE", given->site, "Validate a site file, and plan with it")
        .option("--partition", "NAME", given->partition, "For the site's sections")
        .option("--account", "NAME", given->account, "For the site's sections")
        .option("--feature", "A,B", given->features, "For the site's sections")
        .option("--root", "DIR", given->root, "Read /sys, /proc, /etc and named files under DIR")
        .flag("--export", given->exports, "Print only the variables to add, for a shell to eval")
        .flag("--json", given->json, "Print JSON");
}

}  // namespace nccl_diag
