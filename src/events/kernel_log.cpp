#include "events/kernel_log.h"

#include <array>
#include <cctype>

#include "util/strings.h"

namespace nccl_diag {
namespace {

/// Memory (48, 64, 94, 95, 140), NVLink (74, 136, 144 to 150, 155), the bus (32, 79), and firmware or driver.
/// 63 and 92 are absent because the GPU goes on working, 45 and 154 because they follow another.
constexpr std::array hardware_xids{32,  38,  48,  61,  62,  64,  74,  79,  94,  95,  110, 119, 120,
                                   136, 140, 143, 144, 145, 146, 147, 148, 149, 150, 155, 156, 158};

/// The address that `text` begins with. An Xid leaves out the function.
std::string leading_pci_address(std::string_view text) {
    std::string address(text.substr(0, std::min<std::size_t>(text.find_first_of(" )"), 20)));
    while (address.ends_with(':'))
        address.pop_back();
    if (std::count(address.begin(), address.end(), ':') != 2) return {};
    for (char& letter : address)
        letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
    return has(address, ".") ? address : address + ".0";
}

FaultEvent kernel_event(FaultKind kind, std::string_view text, std::string_view address, int code = 0) {
    // An Xid of NVLink's is also logged for the GPU at the other end.
    return {.kind = kind,
            .inconclusive = has_any(text, {"NVLink", "NVLINK"}),
            .quote = {.text = std::string(text.substr(0, 512))},
            .device = leading_pci_address(address),
            .code = code};
}

std::string_view xid_address(std::string_view text) {
    const auto address = after(text, "Xid (");
    return address.starts_with("PCI:") ? address.substr(4) : address;
}

std::optional<FaultEvent> parse_nvidia(std::string_view text) {
    if (text.starts_with("NVRM: Xid (")) {
        const int xid = leading_int(after(text, "): ")).value_or(0);
        const bool hardware =
            std::find(hardware_xids.begin(), hardware_xids.end(), xid) != hardware_xids.end();
        if (!hardware || has(text, "Nonfatal")) return std::nullopt;
        return kernel_event(FaultKind::gpu_error, text, xid_address(text), xid);
    }
    if (!has(text, "fallen off the bus")) return std::nullopt;
    return kernel_event(FaultKind::gpu_error, text, after(text, has(text, "GPU at ") ? "GPU at " : "GPU "),
                        79);
}

std::optional<FaultEvent> parse_nvswitch(std::string_view text) {
    if (!has(text, "SXid (") || !has(text, ", Fatal")) return std::nullopt;
    return kernel_event(FaultKind::gpu_error, text, xid_address(text));
}

std::optional<FaultEvent> parse_amdgpu(std::string_view text) {
    const bool fault =
        has_any(text, {"uncorrectable hardware error", "GPU reset begin", "device lost from bus"});
    if (!fault || has(text, " 0 uncorrectable")) return std::nullopt;
    return kernel_event(FaultKind::gpu_error, text, after(text, " "));
}

std::optional<FaultEvent> parse_mlx5(std::string_view text) {
    if (has(text, ": Link down")) return kernel_event(FaultKind::port_down, text, after(text, " "));
    if (!has_any(text, {"health compromised", "Fatal error"})) return std::nullopt;
    return kernel_event(FaultKind::rdma_error, text, after(text, " "));
}

}  // namespace

std::optional<FaultEvent> parse_kernel_line(std::string_view line) {
    // A record of /dev/kmsg goes on with lines of keys and values.
    line = trimmed(until(line, "\n"));
    struct Driver {
        std::string_view mark;
        std::optional<FaultEvent> (*parse)(std::string_view);
    };
    for (const auto& [mark, parse] :
         {Driver{"NVRM: ", parse_nvidia}, Driver{"nvidia-nvswitch", parse_nvswitch},
          Driver{"amdgpu ", parse_amdgpu}, Driver{"mlx5_core ", parse_mlx5}}) {
        if (const auto at = line.find(mark); at != std::string_view::npos) return parse(line.substr(at));
    }
    return std::nullopt;
}

}  // namespace nccl_diag
