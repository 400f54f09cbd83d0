#include "env/allocation.h"

#include <charconv>

#include "env/spelling.h"

namespace nccl_diag::env {
namespace {

std::optional<int> count_in(const Word& word) {
    // The last part of "gpu:a100:4", and the first of "2-4".
    const auto text = std::string_view(word.text).substr(word.text.rfind(':') + 1);
    int count = 0;
    if (word.computed || std::from_chars(text.data(), text.data() + text.size(), count).ec != std::errc{})
        return std::nullopt;
    return count;
}

bool takes_value(std::string_view option) {
    if (!option.starts_with("--"))
        return option.size() == 2 && has("ABCDGJLMNSacdeimnopqrtwx", option.substr(1));
    return starts_with_any(option, {"--ntasks", "--gpus", "--cpus", "--mem", "--container-image",
                                    "--container-mounts", "--container-name"}) ||
           is_one_of(option,
                     {"--nodes", "--gres", "--partition", "--account", "--constraint", "--export",
                      "--nccl-diag", "--mpi", "--time", "--output", "--error", "--job-name", "--nodelist",
                      "--exclude", "--cpu-bind", "--gpu-bind", "--qos", "--jobid", "--distribution"});
}

void apply_option(std::string_view option, const Word& value, Allocation& allocation,
                  std::vector<Word>& exported) {
    Job& job = allocation.job;
    if (is_one_of(option, {"-N", "--nodes"})) job.nodes = count_in(value);
    if (is_one_of(option, {"-n", "--ntasks"}) && count_in(value) == 1) job.nodes = 1;
    if (option == "--ntasks-per-node") job.tasks_per_node = count_in(value);
    if (option == "--gpus-per-node" ||
        (option == "--gres" && value.text.starts_with("gpu") && !has(value.text, ",")))
        job.gpus_per_node = count_in(value);
    if (is_one_of(option, {"-p", "--partition"})) allocation.partition = value.text;
    if (is_one_of(option, {"-A", "--account"})) allocation.account = value.text;
    if (is_one_of(option, {"-C", "--constraint"})) allocation.constraint = value.text;
    if (option == "--nccl-diag" && !value.computed) allocation.request = value.text;
    if (option.starts_with("--container")) job.elsewhere = job.in_container = true;
    if (option != "--export") return;
    for (const auto& item : split(value.text, ","))
        exported.push_back({item, value.computed && item.find_first_of("$`") != std::string::npos});
}

}  // namespace

std::size_t read_slurm_options(std::span<const Word> words, Allocation& allocation,
                               std::vector<Word>& exported) {
    std::size_t index = 0;
    for (; index < words.size() && words[index].text.starts_with('-'); ++index) {
        const std::string& text = words[index].text;
        const bool is_long = text.starts_with("--");
        const auto option = text.substr(0, is_long ? text.find('=') : 2);
        Word value{text.substr(std::min(text.size(), option.size() + (is_long ? 1 : 0))),
                   words[index].computed};
        if (option == text && takes_value(option) && index + 1 < words.size()) value = words[++index];
        apply_option(option, value, allocation, exported);
    }
    return index;
}

}  // namespace nccl_diag::env
