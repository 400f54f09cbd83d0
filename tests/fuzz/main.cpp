// fuzz --target=NAME --write-seeds=FOLDER, or fuzz --target=NAME [LIBFUZZER-ARGUMENT...]
#include <sys/time.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <fstream>
#include <span>

#include "target.h"

extern "C" std::size_t LLVMFuzzerMutate(std::uint8_t* data, std::size_t size, std::size_t room);

namespace nccl_diag::fuzz {
namespace {

const Target* chosen = nullptr;

std::string value_of_flag(std::span<char*> arguments, std::string_view flag) {
    for (const std::string_view argument : arguments) {
        if (argument.starts_with(flag)) return std::string(argument.substr(flag.size()));
    }
    return "";
}

void write_seeds(const std::string& folder) {
    int number = 1000;
    for (const std::string& seed : chosen->seeds()) {
        std::ofstream file(folder + "/" + std::to_string(number++), std::ios::binary);
        expect(static_cast<bool>(file << seed << std::flush), "the seeds can be written");
    }
}

void start(std::span<char*> arguments) {
    constexpr std::array targets{&evidence_target, &hostlist_target, &ledger_target,  &logs_target,
                                 &options_target,  &pickle_target,   &protocol_target};
    const std::string name = value_of_flag(arguments, "--target=");
    const auto found = std::ranges::find(targets, name, &Target::name);
    if (found == targets.end()) {
        std::fputs("--target= must be one of:", stderr);
        for (const Target* target : targets) {
            std::fprintf(stderr, " %s", std::string(target->name).c_str());
        }
        std::fputs("\n", stderr);
        std::exit(2);
    }
    chosen = *found;
    // libFuzzer's own limits, of a run and of an input, are of wall time, which a busy machine stretches.
    std::signal(SIGXCPU, [](int) { std::raise(SIGUSR1); });
    std::signal(SIGPROF, [](int) { expect(false, "no small input takes half a minute of CPU"); });
    if (const std::string folder = value_of_flag(arguments, "--write-seeds="); !folder.empty()) {
        write_seeds(folder);
        std::exit(0);
    }
}

Input run_with_cpu_limit(std::string_view input) {
    const itimerval limit{.it_value = {.tv_sec = 30}};
    setitimer(ITIMER_PROF, &limit, nullptr);
    return chosen->run(input);
}

/// Text formats break at the limits of numbers, which changing a byte at a time seldom spells.
std::optional<std::string> with_extreme_number(std::string_view input, Random& random) {
    constexpr std::array extremes{"0",
                                  "1",
                                  "-1",
                                  "255",
                                  "65536",
                                  "2147483646",
                                  "2147483647",
                                  "-2147483648",
                                  "4294967295",
                                  "9223372036854775807",
                                  "18446744073709551615",
                                  "1e308"};
    constexpr std::string_view digits = "0123456789";
    const std::size_t first = input.find_first_of(digits, random() % (input.size() + 1));
    if (first == std::string_view::npos) return std::nullopt;
    return std::string(input).replace(first, input.find_first_not_of(digits, first) - first,
                                      extremes[random() % extremes.size()]);
}

std::optional<std::string> own_mutation(std::string_view input, unsigned seed) {
    Random random(seed);
    if (random() % 8 == 0) return with_extreme_number(input, random);
    return chosen->mutate != nullptr && random() % 4 != 0 ? chosen->mutate(input, random) : std::nullopt;
}

}  // namespace
}  // namespace nccl_diag::fuzz

extern "C" int LLVMFuzzerInitialize(int* count, char*** arguments) {
    nccl_diag::fuzz::start({*arguments, static_cast<std::size_t>(*count)});
    return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const char* data, std::size_t size) {
    return nccl_diag::fuzz::run_with_cpu_limit({data, size}) == nccl_diag::fuzz::Input::keep ? 0 : -1;
}

extern "C" std::size_t LLVMFuzzerCustomMutator(std::uint8_t* data, std::size_t size, std::size_t room,
                                               unsigned seed) {
    const auto changed = nccl_diag::fuzz::own_mutation({reinterpret_cast<const char*>(data), size}, seed);
    if (!changed || changed->empty() || changed->size() > room) return LLVMFuzzerMutate(data, size, room);
    std::ranges::copy(*changed, data);
    return changed->size();
}
