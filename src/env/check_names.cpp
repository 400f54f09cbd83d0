#include <algorithm>

#include "env/review.h"

namespace nccl_diag::env {
namespace {

/// Each search for a near name takes a fraction of a millisecond, and a task's start waits for them.
constexpr std::size_t max_guesses = 20;

std::string with_remark(const std::string& message, const Entry& entry) {
    return entry.remark.empty() ? message : fmt::format("{}; {}", message, entry.remark);
}

bool is_real(const Entry* entry) {
    return entry != nullptr && entry->kind != Kind::unread;
}

/// The same name in capitals, with the prefix that it should have, or with its words in another order.
std::string respelled_name(const std::string& name) {
    const std::string capitals = upper(name);
    const auto cut = capitals.starts_with("TORCH_NCCL_") ? 10 : capitals.find('_');
    const std::string tail = cut == std::string::npos ? "" : capitals.substr(cut);
    for (const auto& guess : {capitals, "NCCL" + tail, "TORCH_NCCL" + tail, "RCCL" + tail}) {
        if (is_real(find_entry(guess))) return guess;
    }
    const auto words = split(capitals, "_");
    for (const Entry& entry : catalogue()) {
        if (entry.name.size() != name.size() || !is_real(&entry)) continue;
        const auto others = split(entry.name, "_");
        if (std::is_permutation(words.begin(), words.end(), others.begin(), others.end()))
            return std::string(entry.name);
    }
    return "";
}

std::string search_nearest_name(const std::string& name) {
    if (auto guess = respelled_name(name); !guess.empty()) return guess;
    std::vector<std::string_view> names;
    for (const Entry& entry : catalogue()) {
        if (is_real(&entry) && entry.reader != "installation" && !entry.name.ends_with('*'))
            names.push_back(entry.name);
    }
    if (const auto near = nearest(name, names); !near.empty()) return std::string(near);
    // A name cut short, or with a word left out or added: NCCL_IFNAME, NCCL_DEBUG_LEVEL.
    const auto words = split(upper(name), "_");
    const auto within = [](const Strings& part, const Strings& whole) {
        return part.size() > 1 && part.size() + 1 == whole.size() &&
               std::ranges::all_of(part, [&](auto& word) { return std::ranges::count(whole, word) != 0; });
    };
    Strings fitting;
    for (const auto candidate : names) {
        const auto others = split(candidate, "_");
        if (within(words, others) || within(others, words)) fitting.emplace_back(candidate);
    }
    return fitting.size() == 1 ? fitting.front() : "";
}

/// Cached, since a script's launches and a task's checks ask for the same names again and again.
std::string nearest_name(const std::string& name) {
    constexpr std::size_t max_remembered = 1000;
    thread_local std::map<std::string, std::string> guesses;
    if (guesses.size() == max_remembered) guesses.clear();
    const auto [guess, fresh] = guesses.try_emplace(name);
    if (fresh) guess->second = search_nearest_name(name);
    return guess->second;
}

bool is_meant_for_nccl(const std::string& name) {
    const std::string capitals = upper(name);
    if (capitals != name)
        return has(capitals, "NCCL_") && is_real(find_entry(capitals)) &&
               find_entry(capitals)->reader != "installation";
    return is_relevant(name) ||
           starts_with_any(name, {"NCLL_", "NCL_", "NCC_", "NNCL_", "NCCCL_", "NCCLL_", "NCLC_"});
}

/// The value that the job gives to `name`. A branch is checked before the lines that follow it, so for a
/// branch the script's last launch counts too.
std::optional<std::string> value_in_job(const Review& review, std::string_view name) {
    if (review.is_set(name)) return review.environment.find(name)->second.value;
    if (!review.job.what_if || !review.job.script) return std::nullopt;
    const auto found = review.job.script->last_settings.find(std::string(name));
    if (found == review.job.script->last_settings.end()) return std::nullopt;
    return found->second;
}

bool means_the_same(const std::string& value, const std::string& other) {
    return upper(value) == upper(other) ||
           (intended_number(value) && intended_number(value) == intended_number(other));
}

/// Reports a name that has no effect, and offers `real` with `value`, or else with the same value. Jobs often
/// set both spellings to suit several releases, and then there is nothing to mend.
void offer_real_name(Review& review, const std::string& name, const std::string& message,
                     std::string_view real, const std::optional<std::string>& value = std::nullopt) {
    const auto present = value_in_job(review, real);
    if (!present)
        return review.warn(name, message,
                           value ? review.rename(name, real, *value) : review.rename(name, real));
    if (review.is_computed(name) || review.is_computed(real) ||
        means_the_same(*present, value.value_or(review.text(name))))
        return review.note(name, fmt::format("it has no effect, but {} is set as well", real), "");
    review.warn(name, fmt::format("{}, which is set to something else and wins", message),
                review.unset(name));
}

/// A name without a known prefix may well be another program's, so it is reported only if it is one typo from
/// a real name: CUDA_VISIBLE_DEVICE, NCCLDEBUG.
void check_unrelated_name(Review& review, const std::string& name) {
    if (!starts_with_any(name, {"NC", "CUDA_V", "TORCH_", "PYTORCH_NCCL_", "UCX_", "FI_", "GLO"})) return;
    const std::string_view plain = std::string_view(name).substr(name.starts_with("PY") ? 2 : 0);
    for (const Entry& entry : catalogue()) {
        if (!is_real(&entry) || entry.reader == "installation" || !is_one_typo_from(plain, entry.name))
            continue;
        if (review.is_set(entry.name)) return;
        return review.warn(name, fmt::format("this looks like a slip for {}", entry.name),
                           review.rename(name, entry.name));
    }
}

/// NCCL_NVLS_DISABLE=1 is one typo from NCCL_NVB_DISABLE, but means NCCL_NVLS_ENABLE=0.
std::string opposite_switch(const std::string& name) {
    const auto cut = name.rfind('_') + 1;
    const bool enables = name.substr(cut).starts_with("ENABLE");
    if (!enables && !name.substr(cut).starts_with("DISABLE")) return "";
    const std::string opposite = name.substr(0, cut) + (enables ? "DISABLE" : "ENABLE");
    return is_real(find_entry(opposite)) ? opposite : "";
}

bool check_opposite(Review& review, const std::string& name) {
    const std::string opposite = opposite_switch(name);
    if (opposite.empty()) return false;
    offer_real_name(review, name, fmt::format("no known release reads this name; the switch is {}", opposite),
                    opposite, intended_number(review.environment.at(name).value) == 0 ? "1" : "0");
    return true;
}

/// Modules and images say where NCCL is under names of their own, such as NCCL_INSTALL_DIR or
/// NCCL_PKG_VERSION.
bool describes_installation(const std::string& name) {
    const auto is_about_files = [](const std::string& word) {
        return is_one_of(word, {"BASE",   "BIN",     "BUILD",   "CFLAGS",  "DIR", "HOME",   "INC",
                                "INCDIR", "INCLUDE", "INSTALL", "LDFLAGS", "LIB", "LIBDIR", "LIBRARY",
                                "LIBS",   "PATH",    "PREFIX",  "ROOT",    "SRC", "VER",    "VERSION"});
    };
    const auto words = split(name, "_");
    return is_about_files(words.back()) && std::ranges::all_of(words, [&](const std::string& word) {
               return is_about_files(word) ||
                      is_one_of(word, {"NCCL", "RCCL", "OFI", "PKG", "PLUGIN", "TEST", "TESTS"});
           });
}

bool has_library_prefix(const std::string& name) {
    return starts_with_any(name, {"NCCL_", "RCCL_"});
}

void check_unknown(Review& review, const std::string& name) {
    if (describes_installation(name)) return;
    const bool newer = review.nccl > newest_known;
    // A near name is no fix for one that a newer release has added.
    if (newer && !review.job.library_names && has_library_prefix(name))
        return review.note(name, "this name is unknown, but this newer NCCL may read it", "");
    if (check_opposite(review, name)) return;
    const std::string guess = review.findings().size() < max_guesses ? nearest_name(name) : "";
    if (guess.empty() && !is_relevant(name)) return;
    const bool plugin =
        review.wants_plugin_network() || !is_one_of(upper(review.text("NCCL_NET_PLUGIN")), {"", "NONE"});
    if (!guess.empty()) {
        offer_real_name(
            review, name,
            fmt::format("no known release reads this name, so it has no effect; the nearest is {}", guess),
            guess);
    } else if (review.job.script && review.job.script->printed_names.contains(name)) {
        review.note(name, "this name is unknown, but the script mentions it, so it may be the script's own",
                    "");
    } else if (plugin) {
        review.note(name, "this name is unknown, but the network plugin may read it", "");
    } else {
        review.warn(name, "no known release of NCCL, PyTorch or their plugins reads this name",
                    review.unset(name));
    }
}

/// Reports a name of the catalogue that has no effect, with the name that replaces it if there is one.
void report_ineffective(Review& review, const Entry& entry, const std::string& name, const std::string& why) {
    const std::string message = with_remark(why, entry);
    if (entry.instead.empty()) return review.warn(name, message, review.unset(name));
    offer_real_name(review, name, fmt::format("{}; the name to use is {}", message, entry.instead),
                    entry.instead);
}

void check_unread_name(Review& review, const Entry& entry, const std::string& name) {
    if (value_in_job(review, opposite_switch(name)) && check_opposite(review, name)) return;
    report_ineffective(review, entry, name, "NCCL does not read this name");
}

/// A script may give its own variables names like NCCL's. One that is a single typo from a real name that the
/// job lacks is still taken for a slip, since a script repeats its slips where it reads them back.
bool belongs_to_script(const Review& review, const std::string& name) {
    if (!review.job.script || !review.job.script->used_names.contains(name)) return false;
    const std::string guess = find_entry(name) == nullptr ? nearest_name(name) : "";
    return guess.empty() || review.is_set(guess) || !is_one_typo_from(name, guess);
}

void check_release(Review& review, const Entry& entry, const std::string& name) {
    const auto last = parse_version(entry.last);
    if (last && review.nccl > *last) {
        report_ineffective(review, entry, name,
                           fmt::format("it has no effect, as NCCL {} was the last to read it", entry.last));
    } else {
        review.warn(name,
                    fmt::format("it has no effect in NCCL {}, as {} was the first to read it",
                                to_text(review.nccl), entry.first),
                    review.unset(name));
    }
}

void check_renamed(Review& review, const Entry& entry, const std::string& name) {
    const auto newer = value_in_job(review, entry.instead);
    if (newer && (review.is_computed(name) || review.is_computed(entry.instead))) return;
    if (newer && !means_the_same(*newer, review.text(name))) {
        review.warn(name, fmt::format("its newer name, {}, is set to something else and wins", entry.instead),
                    review.unset(name));
    } else if (!newer) {
        // PyTorch has deprecated its old names. NCCL keeps reading its own.
        review.add(entry.reader == "torch" ? Severity::warning : Severity::note, name,
                   fmt::format("this is the old name of {}", entry.instead),
                   review.rename(name, entry.instead));
    }
}

}  // namespace

std::string saved_value(const std::string& name, const std::string& value) {
    constexpr std::size_t max_number_length = 12;
    const bool is_number =
        value.size() <= max_number_length && value.find_first_not_of("0123456789.-") == std::string::npos;
    const bool is_unknown = is_relevant(name) && find_entry(name) == nullptr;
    return is_unknown && !is_number && nearest_name(name).empty() ? "***" : value;
}

std::vector<std::string> unrecognised_names(const Environment& environment, const Job& job) {
    Strings names;
    for (const auto& [name, variable] : environment) {
        if (!has_library_prefix(name) || is_private(name, variable.value)) continue;
        const Entry* entry = find_entry(name);
        const bool unrecognised =
            entry == nullptr ? !describes_installation(name)
                             : !is_real(entry) || !entry->is_read_by(job.nccl.value_or(newest_known));
        if (unrecognised) names.push_back(name);
    }
    return names;
}

std::string setting_meant_by(const std::string& name) {
    if (const Entry* entry = find_entry(name))
        return is_real(entry) && entry->reader != "installation" ? name : "";
    return is_relevant(name) && !describes_installation(name) ? nearest_name(name) : "";
}

const Entry* check_name(Review& review, const std::string& name) {
    const Entry* entry = find_entry(name);
    // The library outranks the catalogue, since it may be newer, a vendor's build or RCCL.
    if (review.job.library_names && review.job.library_names->contains(name))
        return is_real(entry) ? entry : nullptr;
    if ((!is_real(entry) || !entry->is_read_by(review.nccl)) && belongs_to_script(review, name))
        return nullptr;
    if (entry == nullptr) {
        if (is_meant_for_nccl(name))
            check_unknown(review, name);
        else
            check_unrelated_name(review, name);
        return nullptr;
    }
    if (entry->kind == Kind::unread) {
        check_unread_name(review, *entry, name);
        return nullptr;
    }
    if (!entry->is_read_by(review.nccl)) {
        check_release(review, *entry, name);
        return nullptr;
    }
    if (!entry->instead.empty() && entry->last.empty()) check_renamed(review, *entry, name);
    if (entry->reader != "nccl" && !entry->last.empty())
        review.note(name, fmt::format("current releases of {} no longer read it", entry->reader),
                    review.unset(name));
    if (entry->reader == "rccl" && review.host != nullptr && review.host->nvidia_gpus > 0 &&
        review.host->amd_gpus == 0)
        review.warn(name, "only AMD's RCCL reads it, and this node has NVIDIA GPUs", review.unset(name));
    return entry;
}

}  // namespace nccl_diag::env
