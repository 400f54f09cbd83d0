#include "collector/archive.h"

#include <unistd.h>

#include "diagnose/diagnose.h"
#include "diagnose/overview/overview.h"
#include "diagnose/setup_notices.h"
#include "evidence/saved.h"
#include "evidence/step_folder.h"
#include "posix/files.h"
#include "report/html.h"
#include "report/json.h"
#include "report/text.h"

namespace nccl_diag {
namespace {

constexpr Seconds home_limit = 0.5;

bool has_finding(const Diagnosis& diagnosis) {
    return diagnosis.verdict.cause != Cause::healthy || !diagnosis.findings.empty();
}

/// report.json comes last, so that whoever sees it finds the rest.
void write_files(const std::string& folder, const Snapshot& snapshot, bool for_people) {
    const Evidence& evidence = snapshot.evidence;
    Diagnosis diagnosis = snapshot.diagnosis;
    add_setup_findings(evidence, diagnosis);
    for_people = for_people || has_finding(diagnosis);
    replace_file(folder + "/" + std::string(evidence_file_name), to_saved(evidence));
    if (for_people) {
        replace_file(folder + "/report.txt", text_report(evidence, diagnosis));
        replace_file(folder + "/report.html",
                     html_report(evidence, diagnosis, overview_of(evidence, diagnosis)));
    }
    replace_file(folder + "/report.json", json_report(evidence, diagnosis));
}

}  // namespace

Saving Archive::save(const SharedSnapshot& snapshot) {
    has_saved_ = true;
    had_finding_ = had_finding_ || has_finding(snapshot->diagnosis);
    const auto problem = std::make_shared<std::string>();
    const auto job = [dir = dir_, step = step_, for_people = had_finding_, snapshot, problem] {
        try {
            write_files(make_step_folder(dir, step), *snapshot, for_people);
        } catch (const std::exception& error) {
            *problem = error.what();
        }
    };
    const std::string folder = dir_ + "/" + step_;
    return {files_.post(job), problem, folder + "/report.html", folder + "/report.json"};
}

void Archive::publish(const CollectorAddress& address) {
    home_.post([address, path = address_path_] { *path = publish_address(address); });
}

bool Archive::close(Seconds limit) {
    home_.post([path = address_path_] { unlink(path->c_str()); });
    home_.drain(home_limit);
    return files_.drain(limit);
}

Snapshot slimmed(Snapshot snapshot) {
    if (has_finding(snapshot.diagnosis)) return snapshot;
    Evidence slim = snapshot.evidence;
    for (Task& task : slim.tasks) {
        task.reach_tests.clear();
        for (Process& process : task.processes) {
            process.stacks.reset();
            process.connections.clear();
            process.log.tail.clear();
            for (Communicator& view : process.communicators) {
                view.calls.history.reset();
                view.launches.history.reset();
                view.peers.clear();
            }
        }
    }
    // A saved step must replay to the same verdict.
    if (assess(slim).diagnosis == snapshot.diagnosis) snapshot.evidence = std::move(slim);
    return snapshot;
}

}  // namespace nccl_diag
