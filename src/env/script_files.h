#pragma once

#include <functional>
#include <map>

#include "env/finding.h"
#include "env/word.h"

namespace nccl_diag::env {

/// Gives a file's text; nothing if it cannot be read or is longer than `limit`.
using FileReader = std::function<std::optional<std::string>(const std::string& path, std::size_t limit)>;

/// Commands for a shell, and the lines on which they were written.
struct ScriptText {
    std::string text;
    std::string path;
    int line = 1;
    int last_line = 1;
    bool computed = false;     ///< Parts of the text are known only once the script runs.
    bool conditional = false;  ///< A branch has written it, so it may not be there.
};

/// A whole file.
ScriptText file_script(std::string text, const std::string& path);

/// Where a script's relative paths lead.
struct Folder {
    std::optional<std::string> present =
        "";              ///< From where the job is submitted; nothing if it is not known.
    std::string script;  ///< The path of the file that is being read.
    /// Gives a variable's value as it was written, such as $(dirname "$0").
    std::function<std::optional<std::string>(const std::string& name)> written_value;
};

/// The path that the word names, from where the job is submitted; nothing if that is not known.
std::optional<std::string> resolve_path(const Word& word, const Folder& folder);

bool has_script_suffix(std::string_view name);

/// If both members are empty, the file is a program and no shell script.
struct FoundScript {
    std::vector<ScriptText> pieces;
    std::string problem;  ///< Why it cannot be followed.
};

/// The files that a job script sources or runs: those that it has written itself, and those on this machine.
class ScriptFiles {
  public:
    struct Use {
        bool by_shell = false;        ///< It is sourced or given to a shell, so it must be a script.
        bool wraps_launcher = false;  ///< A launcher is among its arguments.
        bool in_container = false;
    };

    ScriptFiles(FileReader reader, std::string job_script)
        : reader_(std::move(reader)), job_script_(std::move(job_script)) {}

    /// The job script may have come from a pipe, so it is not read again when it names itself.
    void remember(const ScriptText& file) { on_disk_[file.path] = FoundScript{{file}}; }
    /// Without `pieces`, what is written is not known.
    void write(const Word& file, const Folder& folder, const std::vector<ScriptText>& pieces, bool appends);
    bool is_written(const Word& file, const Folder& folder) const;
    FoundScript find(const Word& file, const Folder& folder, Use use);

    Findings findings;  ///< On the line ends and blanks of the files that were read.

  private:
    struct Written {
        std::vector<ScriptText> pieces;
        bool complete = true;
        std::size_t bytes = 0;
    };

    const FoundScript* read_from_disk(const std::string& path);

    FileReader reader_;
    std::string job_script_;
    std::map<std::string, Written> written_;
    std::map<std::string, std::optional<FoundScript>> on_disk_;
};

}  // namespace nccl_diag::env
