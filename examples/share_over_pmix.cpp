#include <pmix.h>

#include <cstring>

#include "job.h"

namespace {

constexpr const char* key = "nccl.unique-ids";

void check_pmix(pmix_status_t status, const char* call) {
    if (status != PMIX_SUCCESS) die(std::string(call) + " failed: " + PMIx_Error_string(status));
}

}  // namespace

void share_over_pmix(const Job& job, std::span<std::byte> bytes) {
    pmix_proc_t process{};
    check_pmix(PMIx_Init(&process, nullptr, 0), "PMIx_Init");
    if (job.rank == 0) {
        pmix_value_t value{};
        value.type = PMIX_BYTE_OBJECT;
        value.data.bo = {reinterpret_cast<char*>(bytes.data()), bytes.size()};
        check_pmix(PMIx_Put(PMIX_GLOBAL, key, &value), "PMIx_Put");
    }
    check_pmix(PMIx_Commit(), "PMIx_Commit");

    pmix_info_t collect{};
    strcpy(collect.key, PMIX_COLLECT_DATA);
    collect.value.type = PMIX_BOOL;
    collect.value.data.flag = true;
    check_pmix(PMIx_Fence(nullptr, 0, &collect, 1), "PMIx_Fence");

    if (job.rank != 0) {
        process.rank = 0;
        pmix_value_t* value = nullptr;
        check_pmix(PMIx_Get(&process, key, nullptr, 0, &value), "PMIx_Get");
        if (value->data.bo.size != bytes.size())
            die("rank 0 shared another number of ids: give all ranks the same options");
        memcpy(bytes.data(), value->data.bo.bytes, bytes.size());
        PMIX_VALUE_RELEASE(value);
    }
    // At once, because Slurm ends the whole step when a client leaves without having finalized.
    check_pmix(PMIx_Finalize(nullptr, 0), "PMIx_Finalize");
}
