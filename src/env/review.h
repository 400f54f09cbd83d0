#pragma once

#include <fmt/core.h>
#include <array>

#include "env/spelling.h"
#include "env/validate.h"

namespace nccl_diag::env {

/// One validation under way: what the rules look at, and what they have found.
class Review {
  public:
    Review(const Environment& variables, const Job& step, const HostFacts* facts)
        : environment(variables), job(step), host(facts), nccl(step.nccl.value_or(newest_known)) {}

    const Environment& environment;
    const Job& job;
    const HostFacts* const host;
    const Version nccl;

    bool is_set(std::string_view name) const { return environment.contains(name); }
    bool is_computed(std::string_view name) const { return is_set(name) && !value_of(environment, name); }
    bool is_from_file(std::string_view name) const;
    /// Empty if it is unset or computed.
    std::string text(std::string_view name) const { return value_of(environment, name).value_or(""); }
    /// As this release reads it; nothing if it takes its default.
    std::optional<long long> integer(std::string_view name) const;
    bool is_on(std::string_view name) const { return integer(name).value_or(0) != 0; }
    bool spans_nodes() const { return job.nodes > 1; }
    bool spans_machines() const { return spans_nodes() && !job.one_machine; }
    /// Whether NCCL_NET asks for a network that is not built into NCCL.
    bool wants_plugin_network() const;
    bool verbs_disabled() const;
    bool may_be_rccl() const;

    /// A failure that depends on NCCL's release is an error only if that release is known and in the
    /// catalogue, and one that depends on the host only if the workload runs on it.
    Severity error_in_this_release() const {
        return job.nccl && nccl <= newest_known ? Severity::error : Severity::warning;
    }
    Severity error_on_this_host() const { return job.elsewhere ? Severity::warning : Severity::error; }

    /// The lines that change a setting, in the syntax of the place where `name` was set.
    std::string set(std::string_view name, std::string_view value) const { return rename(name, name, value); }
    std::string rename(std::string_view name, std::string_view new_name, std::string_view value) const;
    /// The same value under another name.
    std::string rename(std::string_view name, std::string_view new_name) const;
    std::string unset(std::string_view name) const;
    std::string set_or_unset(std::string_view name, std::string_view value) const {
        return value.empty() ? unset(name) : set(name, value);
    }

    /// If `name` is set, the message is led by its setting. Of several findings about one variable, only the
    /// first of the most severe is kept: the others are usually its effects.
    void add(Severity severity, std::string_view name, std::string_view message, std::string_view fix,
             Cause cause = Cause::bad_env);
    void warn(std::string_view name, std::string_view message, std::string_view fix,
              Cause cause = Cause::bad_env) {
        add(Severity::warning, name, message, fix, cause);
    }
    void note(std::string_view name, std::string_view message, std::string_view fix) {
        add(Severity::note, name, message, fix);
    }

    const Findings& findings() const { return findings_; }

  private:
    Findings findings_;
    std::map<std::string, std::size_t> index_by_variable_;
};

/// The name itself if it is a setting that something reads, or the setting that it misspells; otherwise
/// empty.
std::string setting_meant_by(const std::string& name);

/// The entry by which the variable's value is to be checked, if anything reads it.
const Entry* check_name(Review& review, const std::string& name);
void check_value(Review& review, const Entry& entry, const std::string& name, const std::string& value);
void check_unexpanded(Review& review, const std::string& name, const Variable& variable);
void check_choices(Review& review, const Entry& entry, const std::string& value);
void check_interface_list(Review& review, const std::string& value);
void check_adapter_list(Review& review, const std::string& value);
void check_conflicts(Review& review);
void check_debugging(Review& review);
void check_other_libraries(Review& review);
void check_host_interfaces(Review& review, const HostFacts& host);
void check_host_adapters(Review& review, const HostFacts& host);
void check_node(Review& review, const HostFacts& host);

/// Whether a library that the plugin's variable names, or else its default one, is there. Nothing if unknown.
std::optional<bool> plugin_found(const Review& review, const HostFacts& host, std::string_view name);

inline constexpr std::array<std::string_view, 5> collectives{"Broadcast", "Reduce", "AllGather",
                                                             "ReduceScatter", "AllReduce"};

/// NCCL_ALGO or NCCL_PROTO, as a release of NCCL reads it.
struct Choices {
    std::array<std::set<std::string_view>, collectives.size()> enabled;
    std::string mistake;  ///< The first. From NCCL 2.24 it fails init; before, it is skipped.
};

Choices parse_choices(const Entry& entry, std::string_view value, Version nccl);

}  // namespace nccl_diag::env
