#include "collector/console.h"

#include <spdlog/sinks/syslog_sink.h>
#include <spdlog/spdlog.h>
#include <termios.h>
#include <unistd.h>

#include "debug_log/debug_log.h"
#include "report/text.h"
#include "util/files.h"
#include "util/secrets.h"
#include "util/strings.h"

namespace nccl_diag {
namespace {

constexpr Seconds wait_for_files = 2;

void write_to_user(const std::string& text) {
    // Under --pty, srun has put the terminal in raw mode.
    termios terminal{};
    const bool raw = tcgetattr(STDERR_FILENO, &terminal) == 0 && (terminal.c_oflag & OPOST) == 0;
    std::string bytes;
    for (const char letter : text) {
        if (raw && letter == '\n') bytes += '\r';
        bytes += letter;
    }
    write_all(STDERR_FILENO, bytes);
}

std::string problem_of(const Saving& saving) {
    return is_done_within(saving.done, wait_for_files) ? *saving.problem : "";
}

std::string as_typed(const std::string& path) {
    const std::unique_ptr<char, void (*)(void*)> folder(getcwd(nullptr, 0), std::free);
    const std::string prefix = folder ? std::string(folder.get()) + "/" : "";
    return path.starts_with(prefix) ? path.substr(prefix.size()) : path;
}

void print_unsaved(const std::string& problem) {
    if (!problem.empty())
        print_directly("the report was not saved: " + problem + ". Choose another folder with dir=");
}

}  // namespace

void print_directly(const std::string& line) {
    debug_log("printed: {}", without_secrets(line));
    write_to_user("nccl-diag: " + printable(line) + '\n');
}

void release_stderr() {
    dup2(STDOUT_FILENO, STDERR_FILENO);  // The launcher has made stdout /dev/null.
}

void Console::print(const std::string& line) {
    terminal_.post([line] { print_directly(line); });
}

void Console::print(const std::vector<std::string>& lines) {
    std::string text = "nccl-diag: ";
    for (const std::string& line : lines) {
        text += printable(line) + '\n';
    }
    terminal_.post([text] { write_to_user(text); });
}

void Console::print_verdict(const SharedSnapshot& snapshot, const Saving& saving,
                            std::optional<Seconds> ending_in) {
    terminal_.post([=] {
        const std::string problem = problem_of(saving);
        write_to_user(
            text_report(snapshot->evidence, snapshot->diagnosis,
                        {ending_in, problem.empty() ? as_typed(saving.folder->path_of("report.html")) : ""}));
        print_unsaved(problem);
    });
}

void Console::print_verdict_now(const Evidence& evidence, const Diagnosis& diagnosis,
                                const std::string& report_path, std::optional<Seconds> ending_in) {
    terminal_.post([text = text_report(evidence, diagnosis, {ending_in, as_typed(report_path)})] {
        write_to_user(text);
    });
}

void Console::print_note(const Evidence& evidence, const Saving& saving, const Verdict& note) {
    terminal_.post([saving, text = text_note(evidence, note)] {
        is_done_within(saving.done, wait_for_files);
        write_to_user(text);
    });
}

void Console::print_if_unsaved(const Saving& saving) {
    terminal_.post([=] { print_unsaved(problem_of(saving)); });
}

void send_to_syslog(const std::string& record) {
    const auto sink = std::make_shared<spdlog::sinks::syslog_sink_mt>("nccl-diag", LOG_PID, LOG_USER, false);
    spdlog::logger("findings", sink).warn("{}", printable(record));
}

}  // namespace nccl_diag
