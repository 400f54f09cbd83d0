// A flight recorder's dump for each rank, between dividers.
#include "../unit/post_mortem/cases.h"
#include "logs/assemble/parse_state.h"
#include "logs/formats/reading.h"
#include "logs/input/byte_source.h"
#include "shown.h"

namespace nccl_diag::fuzz {
namespace {

Input run_pickle(std::string_view input) {
    logs::ParseState parsed;
    for (const std::string_view part : parts_of(input)) {
        parsed.files.push_back(fmt::format("trace_{}", parsed.files.size()));
        try {
            const logs::Values values = logs::parse_pickle(Exact(part).view());
            logs::read_flight_record(parsed, logs::Value(values));
        } catch (const UnreadableInput&) {
            parsed.files.pop_back();
        }
    }
    return parsed.files.empty() ? Input::keep : diagnose_and_show(logs::assemble(parsed), input.size());
}

std::vector<std::string> pickle_seeds() {
    const auto dump = [](int rank) {
        return log_cases::content_of(
            fmt::format("{}recordings/flight-recorder/flight-recorder_{}", log_cases::here, rank));
    };
    // As Python's own pickler writes [{"state": "scheduled", "seq_id": 2**40, "input_sizes": ((300,),)}].
    using namespace std::string_literals;
    const std::string small =
        "\x80\x04]\x94}\x94(\x8c\x05state\x94\x8c\x09scheduled\x94\x8c\x06seq_id\x94\x8a\x06\0\0\0\0\0\x01"
        "\x8c\x0binput_sizes\x94M\x2c\x01\x85\x94\x85\x94ua."s;
    return {dump(0), joined<std::string>({dump(0), dump(1), dump(2)}), small,
            joined<std::string>({small, small})};
}

}  // namespace

const Target pickle_target{"pickle", run_pickle, pickle_seeds};

}  // namespace nccl_diag::fuzz
