#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "evidence/communicator.h"
#include "evidence/event.h"
#include "evidence/network.h"
#include "evidence/shared_variables.h"
#include "evidence/stack.h"

namespace nccl_diag {

enum class RunState {
    running,    ///< Or sleeping.
    stopped,    ///< By a signal.
    debugged,   ///< Held by a tracer other than our own capture.
    in_kernel,  ///< Its main thread has been in uninterruptible sleep at every look.
};

/// How a process ended. With neither status nor signal, it vanished before either could be read.
struct Exit {
    Moment at;
    std::optional<int> status;
    std::optional<int> signal;
    bool out_of_memory = false;

    bool operator==(const Exit&) const = default;
};

/// When a process, with those of its descendants that are not ranks themselves, was last seen doing each kind
/// of work above the floor that background threads make. Measured only while its ledger stands still.
struct Activity {
    Moment since;                       ///< The start of this unbroken stretch of samples.
    Moment until;                       ///< The latest sample.
    std::optional<Moment> computed_at;  ///< CPU, less that of threads last seen spinning in a known wait.
    std::optional<Moment> children_at;  ///< CPU of descendants.
    std::optional<Moment> files_at;
    std::optional<Moment> network_at;  ///< TCP bytes, or for a rank inside an operation its verbs ports'.
    std::optional<Moment> gpu_at;      ///< GPU memory traffic, which a kernel that only waits does not make.
    std::optional<Moment> synchronised_at;  ///< A wait of the program's thread for its GPU came to an end.
    double polls_per_second = 0;  ///< How often that thread has lately asked its GPU, and found it not done.
    std::optional<Moment> gpu_idle_at;  ///< Its GPU was found to run no kernel at all.
    bool has_watchdog = false;  ///< Another thread of its own polls NCCL for errors, and so may abort.

    bool operator==(const Activity&) const = default;
};

struct StageTime {
    InitStage stage = InitStage::none;
    Moment at;

    bool operator==(const StageTime&) const = default;
};

/// What NCCL's own log says about a process.
struct LogFacts {
    std::string version;  ///< "2.28.9+cuda13.0".
    InitStage stage = InitStage::none;
    std::string interface;  ///< The one chosen for the rendezvous, and its address.
    std::string address;
    std::string network;             ///< "Socket", "IB", or a plugin's name.
    std::vector<std::string> gpus;   ///< PCI addresses, as "0000:1b:00.0".
    std::vector<std::string> links;  ///< The distinct transports connected: "P2P", "SHM", "NET/IB/GDRDMA".
    std::vector<FaultEvent> events;  ///< The first few of each kind.
    std::vector<std::string> tail;   ///< The last lines; sent with stacks and at exit.

    std::vector<StageTime> stages;      ///< When each stage of the latest init was reached.
    std::vector<std::string> adapters;  ///< Those that NCCL's verbs transport uses: "mlx5_0:1/IB".
    int channels = 0;                   ///< For collectives, in its first communicator; 0 if unknown.
    /// Of all but NCCL, by name: "CUDA driver", "PyTorch", "net plugin".
    std::map<std::string, std::string> versions;
    /// NCCL's own timings of its slowest init, from 2.23: "total", "bootstrap", "kernels".
    std::map<std::string, Seconds> init_seconds;

    bool operator==(const LogFacts&) const = default;
};

/// An exception of Python's.
struct ProgramError {
    std::string text;           ///< "ValueError: corrupt sample".
    Frames frames;              ///< Outermost first.
    bool ended_thread = false;  ///< It has ended a thread other than the main one.

    bool operator==(const ProgramError&) const = default;
};

/// What a debugger has found a process's GPUs to run.
struct RunningKernels {
    Moment asked_at;
    bool pending = false;
    std::vector<std::string> names;  ///< Empty also if that could not be found out.

    bool operator==(const RunningKernels&) const = default;
};

/// A task's own process, or a descendant that uses NCCL or that a launcher has given a rank.
struct Process {
    int pid = 0;
    bool is_task = false;              ///< Slurm started it.
    std::optional<int> declared_rank;  ///< RANK, where a launcher within the task set it.
    std::optional<int> local_rank;     ///< LOCAL_RANK, likewise.
    std::string program;               ///< Its name. Arguments may hold secrets.
    Moment started_at;
    RunState state = RunState::running;
    Moment state_since;
    std::optional<Exit> exit;
    bool ended_by_us = false;  ///< We have signalled it, as a rank of a stall.

    bool nccl_loaded = false;
    bool probed = false;         ///< It has handed over a ledger.
    bool driver_probed = false;  ///< The probe sees its program's thread wait for the GPU and launch graphs.
    /// When any of its communicators last changed; at first, when it started.
    Moment advanced_at;
    std::vector<Communicator> communicators;  ///< Ordered by serial.

    std::optional<Activity> activity;
    LogFacts log;
    SharedVariables environment;          ///< The variables that matter, as NCCL read them.
    std::vector<Connection> connections;  ///< Only while sampling in detail; troubled ones first.
    std::optional<Stacks> stacks;
    std::optional<RunningKernels> kernels;

    // These are sent along with the histories.
    std::vector<Frames> call_sites;  ///< By CallSiteId: the frames that matter, outermost first.
    /// The one that it has printed since its latest operation, or was handling when it closed a communicator.
    std::optional<ProgramError> exception;
    std::vector<ProgramError>
        survived_errors;  ///< The latest of PyTorch's after which it went on issuing operations.

    bool operator==(const Process&) const = default;
};

}  // namespace nccl_diag
