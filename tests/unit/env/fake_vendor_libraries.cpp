// Stands in for libibverbs and NVML: one RoCE adapter, mlx5_0, and one GPU with NVLink.

#include <infiniband/verbs.h>

#include <cerrno>

#undef ibv_query_port

namespace {

ibv_device device;
ibv_device* devices[] = {&device, nullptr};
ibv_context context;

}  // namespace

extern "C" {

ibv_device** ibv_get_device_list(int* count) {
    *count = 1;
    return devices;
}

const char* ibv_get_device_name(ibv_device*) {
    return "mlx5_0";
}

ibv_context* ibv_open_device(ibv_device*) {
    return &context;
}

int ibv_close_device(ibv_context*) {
    return 0;
}

int ibv_query_port(ibv_context*, uint8_t, _compat_ibv_port_attr* compatible) {
    auto* state = reinterpret_cast<ibv_port_attr*>(compatible);
    state->state = IBV_PORT_ACTIVE;
    state->link_layer = IBV_LINK_LAYER_ETHERNET;
    state->gid_tbl_len = 256;
    return 0;
}

int _ibv_query_gid_ex(ibv_context*, uint32_t, uint32_t index, ibv_gid_entry* entry, uint32_t, size_t) {
    entry->gid_type = IBV_GID_TYPE_ROCE_V2;
    return index == 200 ? 0 : ENODATA;
}

int nvmlInit_v2() {
    return 0;
}

int nvmlDeviceGetCount_v2(unsigned* count) {
    *count = 1;
    return 0;
}

int nvmlDeviceGetHandleByIndex_v2(unsigned index, void**) {
    return index == 0 ? 0 : 2;
}

int nvmlDeviceGetNvLinkState(void*, unsigned link, int* active) {
    *active = link == 3 ? 1 : 0;
    return 0;
}
}
