#include "events/nccl_events.h"

#include "util/strings.h"

namespace nccl_diag {
namespace {

constexpr std::size_t max_event_text_length = 512;
constexpr std::size_t max_event_name_length = 255;
constexpr int events_per_kind = 4;
/// Plugins warn freely as they load, and must not crowd out the warning that matters.
constexpr int warnings_kept = 12;
/// IBV_WC_WR_FLUSH_ERR: the queue pair had failed before this request.
constexpr int flushed_status = 5;

/// Finds NCCL's "address<port>".
void read_peer(std::string_view message, Event& event) {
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

bool is_retry(std::string_view message) {
    return has(message, "retrying") && has_any(message, {"connect returned", "connect to "});
}

bool is_failed_connect(std::string_view message) {
    if (has(message, "Connect: exceeded ")) return true;
    return has_any(message, {"onnect to ", "connect returned"}) && has_any(message, {" failed", " returned"});
}

/// Only calls that NCCL cannot do without. It survives failing to list, open or query a device.
bool is_failed_verb(std::string_view message) {
    return has_any(message, {"ibv_reg_", "ibv_modify_qp", "ibv_create_qp", "ibv_create_cq", "ibv_alloc_pd",
                             "ibv_post_", "ibv_poll_cq"}) &&
           has_any(message, {" failed", " returned"}) && !has(message, "not supported");
}

EventKind kind_of_async_event(std::string_view message) {
    if (has(message, "port error")) return EventKind::port_down;
    const bool fatal = has_any(message, {"async fatal", "catastrophic", "work queue error", "CQ error"});
    return fatal ? EventKind::rdma_error : EventKind::warning;
}

EventKind kind_of_warning(std::string_view message, int status) {
    if (has(message, "Got completion"))
        return status == flushed_status ? EventKind::warning : EventKind::rdma_error;
    if (has(message, "NET/IB") && has(message, " async ")) return kind_of_async_event(message);
    if (is_failed_verb(message) || has(message, "marking device with fatal error"))
        return EventKind::rdma_error;
    if (is_failed_connect(message)) return EventKind::connect_failed;
    if (has_any(message, {"closed by remote peer", "Connection reset by peer", "Broken pipe"}))
        return EventKind::peer_closed;
    const GpuError error = gpu_error_in_warning(message);
    const bool of_gpu = error == GpuError::hardware || error == GpuError::out_of_memory;
    return of_gpu ? EventKind::gpu_error : EventKind::warning;
}

bool equal_but_for_numbers(std::string_view left, std::string_view right) {
    const auto skip_digits = [](std::string_view& text) {
        while (!text.empty() && is_digit(text.front()))
            text.remove_prefix(1);
    };
    for (;; left.remove_prefix(1), right.remove_prefix(1)) {
        skip_digits(left);
        skip_digits(right);
        if (left.empty() || right.empty()) return left.empty() && right.empty();
        if (left.front() != right.front()) return false;
    }
}

bool repeats(const Event& kept, const Event& event) {
    if (kept.peer != event.peer || kept.device != event.device || kept.code != event.code) return false;
    if (event.kind == EventKind::connect_failed) return kept.peer_port == event.peer_port;
    return equal_but_for_numbers(kept.text, event.text);
}

}  // namespace

GpuError gpu_error_in_warning(std::string_view message) {
    const bool of_gpu =
        has_any(message, {"Cuda failure", "CUDA failure", "HIP failure", "Hip failure", "hipError",
                          "Failed to CUDA ", "NVLink SHARP", "GPU is lost", "fallen off the bus"});
    if (of_gpu) return std::max(gpu_error_in(message), GpuError::program);
    // NCCL survives most failures of NVML.
    const GpuError error = has(message, "nvml") ? gpu_error_in(message) : GpuError::none;
    return error >= GpuError::unclear ? error : GpuError::none;
}

std::optional<Event> event_of(std::string_view message, bool warning, Moment now) {
    if (!warning && !is_retry(message)) return std::nullopt;
    Event event{.at = now, .text = std::string(message.substr(0, max_event_text_length))};
    if (has(message, "Got completion")) event.code = completion_status(message);
    event.kind = warning ? kind_of_warning(message, event.code) : EventKind::connect_failed;
    event.device = verbs_device(message).substr(0, max_event_name_length);
    read_peer(message, event);
    return event;
}

bool keep_event(std::vector<Event>& events, Event event) {
    int of_its_kind = 0;
    for (Event& kept : events) {
        if (kept.kind != event.kind) continue;
        ++of_its_kind;
        if (!repeats(kept, event)) continue;
        ++kept.repeats;
        const bool gave_up = is_retry(kept.text) && !is_retry(event.text);
        if (gave_up) kept.text = std::move(event.text);
        return gave_up;
    }
    if (of_its_kind >= (event.kind == EventKind::warning ? warnings_kept : events_per_kind)) return false;
    events.push_back(std::move(event));
    return true;
}

bool forget_retries(std::vector<Event>& events) {
    return std::erase_if(events, [](const Event& event) { return is_retry(event.text); }) > 0;
}

}  // namespace nccl_diag
