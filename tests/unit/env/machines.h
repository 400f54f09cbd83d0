#pragma once

#include "env/validate.h"
#include "testing.h"

namespace nccl_diag::env {

using Values = std::map<std::string, std::string>;

/// Comparing with it shows, on failure, what was told instead.
inline const std::string nothing;

inline const Job one_node{.nccl = Version{2, 28, 9}, .nodes = 1};
inline const Job two_nodes{.nccl = Version{2, 28, 9}, .nodes = 2};

inline HostFacts infiniband_node() {
    return {.interfaces = {{"lo", "127.0.0.1", 8, true},
                           {"eth0", "10.0.0.5", 24},
                           {"docker0", "172.17.0.1", 16, true}},
            .rdma_ports = {{{"mlx5_1", 1, true, LinkLayer::infiniband, 400},
                            {"mlx5_10", 1, true, LinkLayer::infiniband, 400},
                            {"mlx5_2", 1, false, LinkLayer::infiniband}}},
            .nvidia_gpus = 8,
            .nvlink = true,
            .gpudirect = true};
}

inline RdmaPort roce_port() {
    return {"mlx5_4", 1,
            true,     LinkLayer::ethernet,
            100,      {{0, 1, true}, {1, 2, true}, {2, 1, false}, {3, 2, false}}};
}

/// Each finding but the notes, as "severity: message => fix".
inline std::string told(const Findings& findings) {
    std::string text;
    for (const Finding& each : findings) {
        if (each.severity != Severity::note)
            text += std::string(enum_name(each.severity)) + ": " + each.summary + " => " + each.next + "\n";
    }
    return text;
}

inline std::string told(const Values& values, const Job& job = two_nodes, const HostFacts* host = nullptr) {
    return told(validate(environment_from(values), job, host));
}

inline void check_told(const std::string& text, const std::vector<std::string>& parts) {
    INFO(text);
    for (const auto& part : parts) {
        INFO(part);
        CHECK(contains(text, part));
    }
}

}  // namespace nccl_diag::env
