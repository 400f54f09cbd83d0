#include "events/classify.h"

#include <algorithm>
#include <array>
#include <cctype>

#include "util/strings.h"

namespace nccl_diag {
namespace {

using enum FaultKind;

constexpr std::size_t max_event_text_length = 512;
constexpr std::size_t max_event_name_length = 255;
constexpr bool inconclusive = true;

/// The first row whose words a text holds decides.
struct Row {
    /// Alternatives between '|', each of parts between '&', in lower case. '$' is the end of the text.
    std::string_view words;
    FaultKind kind;
    std::optional<Reason> reason{};
    bool inconclusive = false;
};

constexpr auto nccl_warnings = std::to_array<Row>({
    {"got completion|net/ofi&completed with error", link_failed},
    {"retrying&connect returned&refused|retrying&connect to &refused", connect_retried, {}, inconclusive},
    {"retrying&connect returned|retrying&connect to ", connect_retried},

    {"duplicate gpu detected|multiple ranks are using the same gpu", warning, Reason::same_gpu},
    {"mismatched nccl version|version mismatch with remote peer", warning, Reason::releases_clash},
    {"driver version is insufficient|unsupported toolchain|requires a newer cuda driver", cuda_failed,
     Reason::driver_too_old},
    {"nvml&library version mismatch", warning, Reason::driver_parts_differ},
    {"no kernel image is available|invalid device function", cuda_failed, Reason::no_kernel_image},
    {"invalid rank requested", warning, Reason::rank_out_of_range},
    {"wrong type & != |incompatible with the local|incompatible devices|different number of devices|"
     "different link_layer|mixed local net device counts",
     warning, Reason::networks_clash},
    {"posix_fallocate failed|failed to extend /dev/shm|creating shared memory segment|shared memory&no space "
     "left",
     warning, Reason::shm_full},
    // Old releases give no reason for these failures, and this is the usual one.
    {"ibv_reg_&cannot allocate memory|ibv_create_&cannot allocate memory|"
     "unable to register memory&cannot allocate memory|ibv_reg_mr failed$|ibv_create_& failed$",
     rdma_error, Reason::cannot_lock_memory},
    {"no socket interface found|no interface found|no ip interface found|no usable listening interface",
     warning, Reason::no_interface},
    {"verify nccl_oob_net_ifname", warning, Reason::no_oob_interface},
    {"is neither af_inet", warning, Reason::no_address},
    {"invalid nccl_comm_id", warning, Reason::bad_comm_id},
    {"unrecognized&token|entries except the first must have a prefix", warning, Reason::unknown_algorithm},
    {"no algorithm/protocol &available", warning, Reason::no_algorithm},
    {"error: network &not found|failed to initialize any net plugin", warning, Reason::no_network_plugin},
    {"nccl_ib_pkey_value&not found in pkey table", warning, Reason::bad_pkey},
    {"could not open xml graph file", warning, Reason::no_graph_file},
    {"could not open xml topology file", warning, Reason::no_topology_file, inconclusive},
    {"too many open files", warning, Reason::too_many_open_files},
    {"error while attaching to shared memory", warning, Reason::cannot_attach_shm},
    {"xml parse|xml import|attribute & of node &not found|could not find real path of /sys|"
     "could not find a path for pattern|could not find net with id|no local path from gpu",
     warning, Reason::bad_topology, inconclusive},

    {"net/ib& async &port error", port_down},
    {"port active", port_up},
    {"net/ib&async fatal|net/ib& async &catastrophic|net/ib& async &work queue error|net/ib& async &cq error",
     rdma_error},
    {"net/ib& async |ibv_&not supported", warning},
    // NCCL survives failing to list, open or query a device, so these are only the calls that it needs.
    {"ibv_reg_|ibv_modify_qp|ibv_create_qp|ibv_create_cq|ibv_alloc_pd|ibv_post_|ibv_poll_cq|"
     "marking device with fatal error",
     rdma_error},

    // A process that has ended refuses connections too.
    {"connect: exceeded &refused|connect to & failed&refused|connect returned&refused",
     connect_failed,
     {},
     inconclusive},
    {"connect: exceeded |connect to & failed|connect to & returned|connect returned", connect_failed},
    {"closed by remote peer|connection reset by peer|broken pipe|socket recv failed", peer_closed},
    {"net/ofi&unable to register|net/ofi&unable to insert|net/ofi&unable to post", rdma_error},
    // NCCL takes another network if a plugin cannot open its own.
    {"net/ofi&couldn't open", rdma_error, {}, inconclusive},
    {"call to recv&timed out|call to send&timed out|call to recv&no route|call to send&no route",
     connect_failed},

    {"bootstrap root :&checked in", init_refused, Reason::rank_claimed_twice},
    {"bootstrap root :", init_refused, Reason::sizes_differ},
    {"message truncated|collective mismatch|mismatched collective", operations_differ},
    // That linked GPUs have no peer access only makes a job slow.
    {"p2p is disabled between", p2p_failed, {}, inconclusive},
    {"open cuda ipc handle|failed to peer with|peer access is not supported|peer mapping resources|"
     "cudaipcgetmemhandle failed",
     p2p_failed},

    // The table of GPU errors says more about these.
    {"cuda failure|hip failure|hiperror|failed to cuda |nvlink sharp|gpu is lost|fallen off the bus",
     cuda_failed},
    {"nvml", cuda_failed, {}, inconclusive},
});

/// These words have no blanks or marks, so that each fits an error's description as well as its names: "out
/// of memory", hipErrorOutOfMemory and CUDA_ERROR_OUT_OF_MEMORY.
constexpr auto gpu_errors = std::to_array<Row>({
    // The GPU at the other end of an NVLink reports its failure too, and Fabric Manager serves a whole node.
    {"uncorrectable&nvlink|systemnotyetinitialized", gpu_error, {}, inconclusive},
    {"eccerror|eccnotcorrectable|uncorrectable|gpuislost|fallenoffthebus|devicehandleforgpu|"
     "devicelostfrombus|"
     "gpuresetbegin|gpuhang|systemnotready",
     gpu_error},
    {"outofmemory|errormemoryallocation|statusallocfailed|failedtocudacalloc|failedtocudamalloc|"
     "failedtocudahostalloc",
     gpu_full},
    // CUDA adds "or a hardware error" to this one, which a peer's exit also causes.
    {"peergpumemory", gpu_unclear, {}, inconclusive},
    {"hardwareerror", gpu_error},
    {"nvlinksharp", gpu_unclear, Reason::nvls_failed},
    {"launchfailure|launchfailed|launchtimedout|launchtimeout|busyorunavailable|unknownerror|errorunknown",
     gpu_unclear},
    {"drivershuttingdown", cuda_failed, {}, inconclusive},
});

/// A table with its words taken apart once, since a log may hold a million warnings.
class Table {
  public:
    template <std::size_t size>
    explicit Table(const std::array<Row, size>& rows) {
        for (const Row& row : rows) {
            for (const std::string_view words : pieces_of(row.words, "|")) {
                alternatives_.emplace_back(pieces_of(words, "&"), &row);
            }
        }
    }

    FaultEvent classify(std::string_view text, FaultKind otherwise) const {
        for (const auto& [parts, row] : alternatives_) {
            if (std::ranges::all_of(parts, [&](std::string_view part) { return has(text, part); }))
                return {.kind = row->kind, .reason = row->reason, .inconclusive = row->inconclusive};
        }
        return {.kind = otherwise};
    }

  private:
    std::vector<std::pair<std::vector<std::string_view>, const Row*>> alternatives_;
};

/// Finds NCCL's "address<port>".
void read_peer(std::string_view message, FaultEvent& event) {
    const auto open = message.find('<');
    if (open == std::string_view::npos) return;
    const auto port = leading_int(message.substr(open + 1));
    if (!port) return;
    auto address = message.substr(0, open);
    address = until(address.substr(address.rfind(' ') + 1), "%");
    if (address.starts_with("::ffff:") && has(address, ".")) address.remove_prefix(7);
    event.peer = address.substr(0, max_event_name_length);
    event.peer_port = *port;
}

int completion_status(std::string_view message) {
    const auto status = after(message, has(message, "status=") ? "status=" : "with error ");
    return leading_int(status).value_or(leading_int(after(status, "(")).value_or(0));
}

std::string_view verbs_device(std::string_view message) {
    for (const auto* mark : {" hca ", " on dev "}) {
        if (const auto name = until(after(message, mark), " ,"); !name.empty()) return name;
    }
    const auto first_word = until(after(message, "NET/IB : "), " ");
    return has(first_word, ":") ? first_word : std::string_view{};
}

/// The two in "rank 0 and rank 1 both on", which NCCL numbers within their communicator.
std::vector<int> ranks_named(std::string_view message) {
    std::vector<int> ranks;
    while (!(message = after(message, "rank ")).empty()) {
        if (const auto rank = leading_int(message)) ranks.push_back(*rank);
    }
    return ranks;
}

}  // namespace

FaultEvent classify_gpu_error(std::string_view text) {
    static const Table table(gpu_errors);
    std::string letters = lower(text);
    std::erase_if(letters, [](unsigned char letter) { return std::isalnum(letter) == 0; });
    return table.classify(letters, cuda_failed);
}

std::optional<FaultEvent> classify_nccl_message(std::string_view message, bool is_warning,
                                                std::string_view source) {
    static const Table table(nccl_warnings);
    if (!is_warning && !has(message, "retrying")) return std::nullopt;
    FaultEvent event = table.classify(lower(message) + '$', warning);
    if (!is_warning && event.kind != connect_retried) return std::nullopt;
    if (event.kind == cuda_failed && !event.reason) {
        // NCCL survives most failures of NVML, so those count only if they may be the hardware's.
        const bool of_nvml = event.inconclusive;
        event = classify_gpu_error(message);
        if (of_nvml && event.kind != gpu_error && event.kind != gpu_unclear) event = {};
        // Only its place in NCCL's source shows that a failed call was one of NVLS.
        if (event.kind == cuda_failed && has(source, "nvls")) event = {gpu_unclear, Reason::nvls_failed};
    }
    event.from_nccl = true;
    event.quote.text = message.substr(0, max_event_text_length);
    event.device = verbs_device(message).substr(0, max_event_name_length);
    if (has(message, "Got completion")) event.code = completion_status(message);
    if (event.reason == Reason::same_gpu || event.reason == Reason::releases_clash)
        event.ranks = ranks_named(message);
    // The release of the first rank that it names: 22105 for 2.21.5.
    if (event.reason == Reason::releases_clash)
        event.code = leading_int(after(after(message, ": rank "), " version ")).value_or(0);
    read_peer(message, event);
    return event;
}

FaultEvent reclassified(const FaultEvent& event) {
    FaultEvent fresh = classify_nccl_message(event.quote.text).value_or(event);
    if (fresh.kind == warning && !fresh.reason) return event;
    // An agent makes this kind of a failed call only for its place in NCCL's source, which is not saved.
    if (fresh.kind == cuda_failed && event.kind == gpu_unclear)
        fresh = classify_nccl_message(event.quote.text, true, "nvls").value_or(event);
    fresh.at = event.at;
    if (fresh.device.empty()) fresh.device = event.device;
    return fresh;
}

}  // namespace nccl_diag
