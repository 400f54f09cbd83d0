// A saved step.
#include "../unit/protocol/random_evidence.h"
#include "field_mutator.h"
#include "logs_target.h"
#include "sample_steps.h"
#include "shown.h"
#include "store/saved.h"

namespace nccl_diag::fuzz {
namespace {

std::optional<Evidence> opened(std::string_view input) try {
    return from_saved(std::string(input));
} catch (const UnreadableEvidence&) {
    return std::nullopt;
}

Input run_evidence(std::string_view input) {
    std::optional<Evidence> evidence = opened(input);
    if (!evidence) return Input::keep;
    if (input.size() % 5 == 0)
        expect(opened(to_saved(*evidence)) == evidence, "what was read can be saved again");
    return diagnose_and_show(std::move(*evidence), input.size());
}

std::vector<std::string> evidence_seeds() {
    std::vector<std::string> seeds;
    for (const Evidence& step : sample_steps()) {
        seeds.push_back(to_saved(step));
    }
    const std::vector<std::string> logs = logs_target.seeds();
    for (std::size_t index = 0; index < logs.size(); index += 3) {
        seeds.push_back(to_saved(evidence_in_logs(logs[index])));
    }
    for (unsigned seed = 0; seed < 4; ++seed) {
        seeds.push_back(to_saved(RandomFiller(seed).make<Evidence>()));
    }
    return seeds;
}

std::optional<std::string> mutate_evidence(std::string_view input, Random& random) {
    std::optional<Evidence> evidence = opened(input);
    if (!evidence) return std::nullopt;
    for (std::size_t left = 1 + random() % 4; left > 0; --left) {
        FieldMutator(random).change_one_field_of(*evidence);
    }
    return to_saved(*evidence);
}

}  // namespace

const Target evidence_target{"evidence", run_evidence, evidence_seeds, mutate_evidence};

}  // namespace nccl_diag::fuzz
