#include "env/script_text.h"

#include <fmt/core.h>

#include <algorithm>

#include "env/shell.h"
#include "env/spelling.h"
#include "util/not_utf8.h"

namespace nccl_diag::env {
namespace {

std::string with_unix_lines(std::string_view text, const std::string& path, Findings& findings) {
    if (text.find('\0') != std::string_view::npos) throw UnreadableScript("it " + not_utf8_message());
    if (text.starts_with("\ufeff")) {
        text.remove_prefix(3);
        findings.push_back({"", Severity::error,
                            "the script begins with a byte order mark, for which sbatch refuses it",
                            shown("dos2unix " + shell_word(path))});
    }
    std::string plain;
    for (std::size_t index = 0; index < text.size(); ++index) {
        if (!text.substr(index).starts_with("\r\n")) plain += text[index] == '\r' ? '\n' : text[index];
    }
    if (has(text, "\r\n") || has_only_returns(text))
        findings.push_back(
            {"", Severity::error,
             "the script's lines end in carriage returns, which sbatch and the shell cannot take",
             shown("dos2unix " + shell_word(path)), shown(path)});
    return plain;
}

/// Text copied from a web page often has spaces that do not break, at which a shell does not split words.
std::string with_plain_blanks(std::string_view text, const std::string& path, Findings& findings) {
    std::string plain;
    bool reported = false;
    for (auto at = text.find("\u00a0"); at != std::string_view::npos; at = text.find("\u00a0")) {
        plain.append(text.substr(0, at)) += ' ';
        text.remove_prefix(at + 2);
        if (reported) continue;
        const auto line = std::string_view(plain).substr(plain.rfind('\n') + 1);
        // A comment's text does not matter.
        if (has(line, "#") && !line.starts_with("#SBATCH")) {
            plain += text.substr(0, text.find('\n'));
            text.remove_prefix(std::min(text.find('\n'), text.size()));
            continue;
        }
        reported = true;
        findings.push_back(
            {"", Severity::warning, "the script has a no-break space, which a shell takes for part of a word",
             "type the blank again", shown(fmt::format("{}:{}", path, std::ranges::count(plain, '\n') + 1))});
    }
    return plain.append(text);
}

}  // namespace

std::string plain_script(std::string_view text, const std::string& path, Findings& findings) {
    return with_plain_blanks(with_unix_lines(text, path, findings), path, findings);
}

bool is_for_a_shell(std::string_view text) {
    const auto first = text.substr(0, text.find('\n'));
    return !first.starts_with("#!") || std::ranges::none_of(split(first, "/ \t"), [](auto& word) {
        return starts_with_any(word, {"python", "perl", "ruby", "julia", "Rscript"});
    });
}

}  // namespace nccl_diag::env
