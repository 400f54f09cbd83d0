// The option's value, and after a divider the site's file.
#include <algorithm>

#include "settings/site.h"
#include "target.h"

namespace nccl_diag::fuzz {
namespace {

void expect_plain_line(std::string_view message) {
    expect(!message.empty() && std::ranges::all_of(message, [](char c) { return c >= ' ' && c <= '~'; }),
           "a refusal is one line of plain text");
}

void try_request(const Site& site, std::string_view request) {
    std::optional<Settings> settings;
    try {
        settings = resolve_settings(site, std::string(request));
    } catch (const SettingsError& error) {
        expect_plain_line(error.what());
    }
    if (!settings) return;
    expect(site.enabled && settings->mode <= site.max_mode, "the site's cap holds");
    expect(site.problems.empty() || !settings->thresholds.may_end, "a broken site file ends no step");
    expect(parse_settings(to_text(*settings)) == *settings, "settings reach the nodes unchanged");
}

Input run_options(std::string_view input) {
    const std::vector<std::string_view> parts = parts_of(input);
    const Exact file(parts.size() > 1 ? parts[1] : "");
    const StepTraits with_gpus{.partition = "gpu", .account = "lab", .features = {"ib"}, .has_gpus = true};
    for (const StepTraits& step : {with_gpus, StepTraits{.unknown = true}}) {
        const Site site = parse_site_for(file.view(), step).site;
        std::ranges::for_each(site.problems, expect_plain_line);
        try_request(site, parts.front());
    }
    return Input::keep;
}

std::vector<std::string> options_seeds() {
    return {
        "on,notice=1.5s,grace=off,timeout=10m,limit=2h,requeue=3",
        R"(watch, dir=/a\,b\ ,hook=./tell,ranks=torch,probe=off,env=strict,net=ib,tune=balanced)",
        "on\n--- \xef\xbb\xbfmode=watch # for all\nmax_mode=watch\nsyslog=on\ndir=\"/x#y\"\ntimeout=off\n",
        "off,ranks=torch\n--- enabled=on\nenv.NCCL_DEBUG='WARN'\n[partition=gpu,cpu account=lab]\nnet=auto\n"
        "[feature=ib gpus=on]\nenv.NCCL_IB_HCA=mlx5\nmode=on\n[all]\nnotice=20\n"};
}

}  // namespace

const Target options_target{"options", run_options, options_seeds};

}  // namespace nccl_diag::fuzz
