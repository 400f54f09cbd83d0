#include "collector/metrics_file.h"

#include <sys/stat.h>
#include <unistd.h>

#include <ctime>

#include "report/metrics.h"
#include "util/files.h"
#include "util/strings.h"

namespace nccl_diag {
namespace {

constexpr Seconds write_period = 2;
constexpr Seconds write_period_of_large_step = 10;
constexpr int ranks_of_large_step = 1024;
constexpr Seconds remove_timeout = 1;
constexpr std::time_t abandoned_after = 600;
constexpr std::string_view file_prefix = "nccl-diag-";

/// A collector that is killed leaves its file behind, and the user's next one removes it.
void remove_abandoned(const std::string& folder) {
    for (const std::string& name : folder_entries(folder)) {
        const std::string path = (folder + '/').append(name);
        struct stat file {};
        if (name.starts_with(file_prefix) && name.ends_with(".prom") && lstat(path.c_str(), &file) == 0 &&
            file.st_uid == geteuid() && std::time(nullptr) - file.st_mtime > abandoned_after &&
            has(file_text(path), "nccl_diag_updated_timestamp_seconds"))
            unlink(path.c_str());
    }
}

}  // namespace

MetricsFile::MetricsFile(std::string folder, const std::string& step)
    : folder_(std::move(folder)), path_((folder_ + '/').append(file_prefix) + step + ".prom") {
    if (!folder_.empty()) writer_.post_optional([folder = folder_] { remove_abandoned(folder); });
}

void MetricsFile::write(const JobSummary& summary, Moment now) {
    due_at_ = now + (summary.ranks > ranks_of_large_step ? write_period_of_large_step : write_period);
    writer_.post_optional([folder = folder_, path = path_, text = metrics_text(summary, std::time(nullptr)),
                           complained = has_complained_] {
        try {
            if (mkdir(folder.c_str(), 0755) == 0) chmod(folder.c_str(), 0755);
            // node_exporter runs as a user of its own.
            replace_file(path, text, 0644);
        } catch (const std::system_error& error) {
            if (!complained->exchange(true))
                print_directly(std::string("no metrics are written: ") + error.what());
        }
    });
}

void MetricsFile::remove() {
    if (folder_.empty()) return;
    writer_.post_optional([path = path_] { unlink(path.c_str()); });
    writer_.drain(remove_timeout);
}

}  // namespace nccl_diag
