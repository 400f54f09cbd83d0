#pragma once

#include <future>
#include <memory>
#include <string>

#include "collector/worker.h"
#include "evidence/step.h"
#include "evidence/verdict.h"
#include "protocol/address_file.h"

namespace nccl_diag {

/// A step at one moment, which other threads may read.
struct Snapshot {
    Evidence evidence;
    Diagnosis diagnosis;
};
using SharedSnapshot = std::shared_ptr<const Snapshot>;
SharedSnapshot shared(Snapshot snapshot);

/// A save that is under way.
struct Saving {
    std::shared_future<void> done;
    std::shared_ptr<const std::string> problem;  ///< Not to be read before `done`; empty if all went well.
    std::string report_path;                     ///< For people.
    std::string json_path;
};

/// The step's files.
class Archive {
  public:
    Archive(std::string dir, std::string step) : dir_(std::move(dir)), step_(std::move(step)) {}

    Saving save(const SharedSnapshot& snapshot);
    /// The verdict and its merged stacks, ahead of save().
    void save_text(const Evidence& evidence, const Diagnosis& diagnosis);
    std::string report_path() const { return dir_ + "/" + step_ + "/report.html"; }
    bool has_saved() const { return has_saved_; }
    bool is_busy() const { return !files_.drain(0); }

    void publish(const CollectorAddress& address);

    /// Takes the address back, and waits for the files. False if they were not written in time.
    bool close(Seconds limit);

  private:
    std::string dir_;
    std::string step_;
    bool has_saved_ = false;
    bool had_finding_ = false;
    std::shared_ptr<std::string> address_path_ = std::make_shared<std::string>();
    Worker files_;
    Worker home_;  ///< A home folder that hangs must not hold up a report elsewhere.
};

/// A healthy step without the detail that only a finding needs.
Snapshot slimmed(Snapshot snapshot);

}  // namespace nccl_diag
