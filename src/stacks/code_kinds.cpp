#include "stacks/code_kinds.h"

#include <algorithm>
#include <array>

#include "util/strings.h"

namespace nccl_diag {
namespace {

struct CodeRow {
    CodeKind kind;
    std::string_view file;        ///< A part of its path.
    std::string_view function{};  ///< Empty for any.
};

// The first match wins.
constexpr auto code_rows = std::to_array<CodeRow>({
    {CodeKind::debugger, "pdb", "interaction"},
    {CodeKind::debugger, "pudb", "interaction"},
    {CodeKind::debugger, "", "do_wait_suspend"},
    {CodeKind::debugger, "", "wait_for_client"},
    {CodeKind::exit, "threading.py", "_shutdown"},
    {CodeKind::exit, "multiprocessing/util.py", "_exit_function"},
    {CodeKind::data_loader, "/torch/utils/data/"},
    {CodeKind::data_loader, "/torchdata/"},
    {CodeKind::data_loader, "/webdataset/"},
    {CodeKind::data_loader, "/nvidia/dali/"},
    {CodeKind::data_loader, "/grain/"},
    {CodeKind::compile, "/torch/_inductor/", "compile_fx"},
    {CodeKind::compile, "/torch/_inductor/async_compile.py"},
    {CodeKind::compile, "/torch/_dynamo/convert_frame.py"},
    {CodeKind::compile, "/torch/utils/cpp_extension.py"},
    {CodeKind::compile, "/torch/utils/file_baton.py"},
    {CodeKind::compile, "/triton/compiler/"},
    {CodeKind::compile, "/jax/_src/compiler.py"},
    {CodeKind::download, "/huggingface_hub/"},
    {CodeKind::download, "/torch/hub.py"},
    {CodeKind::download, "/urllib"},
    {CodeKind::download, "/http/client.py"},
    {CodeKind::download, "/httpx/"},
    {CodeKind::download, "/botocore/"},
    {CodeKind::download, "/s3transfer/"},
    {CodeKind::checkpoint, "/torch/distributed/checkpoint/"},
    {CodeKind::checkpoint, "/torch/serialization.py"},
    {CodeKind::checkpoint, "/orbax/"},
    {CodeKind::checkpoint, "", "state_dict"},
    {CodeKind::checkpoint, "", "save_state"},
    {CodeKind::checkpoint, "", "save_checkpoint"},
    {CodeKind::checkpoint, "", "save_pretrained"},
    {CodeKind::logged_metric, "/core/module.py", "log"},
    {CodeKind::metric, "/torchmetrics/"},
    {CodeKind::metric, "/torcheval/"},
    {CodeKind::metric, "/accelerate/", "gather_for_metrics"},
    {CodeKind::fsdp, "/torch/distributed/fsdp/"},
    {CodeKind::fsdp, "/torch/distributed/_composable/fsdp/"},
    {CodeKind::pipeline, "/torch/distributed/pipelining/", "step"},
    {CodeKind::pipeline, "/pipeline_parallel/schedules.py"},
    {CodeKind::backward, "/torch/autograd/", "backward"},
    {CodeKind::backward, "/torch/autograd/", "_engine_run_backward"},
    {CodeKind::subprocess, "/subprocess.py"},
    {CodeKind::join, "/concurrent/futures/_base.py"},
    {CodeKind::join, "/threading.py", "join"},
    {CodeKind::queue, "/queue.py", "get"},
    {CodeKind::queue, "/multiprocessing/queues.py", "get"},
    {CodeKind::queue, "/threading.py", "wait"},
    {CodeKind::queue, "/multiprocessing/synchronize.py", "wait"},
    {CodeKind::lock, "/filelock/"},
    {CodeKind::lock, "/multiprocessing/synchronize.py"},
});

}  // namespace

std::string_view bare_function(const Frame& frame) {
    return std::string_view(frame.function).substr(frame.python ? frame.function.rfind('.') + 1 : 0);
}

CodeKind code_kind(const Frame& frame) {
    using enum CodeKind;
    if (!frame.python)
        return starts_with_any(frame.function, {"pthread_mutex_lock", "pthread_rwlock_", "sem_wait",
                                                "PyThread_acquire_lock", "flock"})
                   ? lock
                   : other;
    const auto* row = std::ranges::find_if(code_rows, [&](const CodeRow& one) {
        return has(frame.file, one.file) && (one.function.empty() || bare_function(frame) == one.function);
    });
    return row != code_rows.end() ? row->kind : other;
}

}  // namespace nccl_diag
