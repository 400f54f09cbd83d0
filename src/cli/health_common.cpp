#include "cli/health_common.h"

#include <unistd.h>

#include <cstring>

#include "env/spelling.h"
#include "health/node_reading.h"
#include "present/table.h"
#include "settings/values.h"

namespace nccl_diag {

double seconds_option(const char* name, const std::string& value) {
    const double seconds = parse_duration(name, value).value_or(0);
    if (seconds <= 0) throw Refusal(std::string(name) + " must be above 0, not " + quote_value(value));
    return seconds;
}

Document read_node_for(const std::string& root, const std::string& deadline) {
    if (!root.empty() && access((root + "/.").c_str(), R_OK) != 0)
        throw Refusal("cannot read " + root + ": " + std::strerror(errno));
    health::NodeSource source{.root = root, .allowed = seconds_option("--deadline", deadline)};
    // This machine's GPUs say nothing of a copy's.
    if (!root.empty()) source.nvml_library = root + "/usr/lib/" + source.nvml_library;
    return health::read_node(source);
}

Document checks_document(const health::NodeHealth& found) {
    Document checks = Document::list();
    for (const health::Check& check : found.checks) {
        checks.push(Document::object({{"check", check.id},
                                      {"result", std::string(health::word_for(check.grade))},
                                      {"text", check.text}}));
    }
    return findings_document(found.findings).add("checks", checks);
}

std::string checks_text(const health::NodeHealth& found, const std::string& subject) {
    TableRows rows{{"Check", "Result", subject}};
    for (const health::Check& check : found.checks)
        rows.push_back({check.id, std::string(health::word_for(check.grade)), check.text});
    return table_text(rows);
}

int conclude(bool as_json, const Document& json, const std::string& text, const HealthFindings& findings) {
    print(as_json ? json.json() : text + health_findings_text(findings));
    return any_error(findings) ? status_found : status_fine;
}

int show_commands(bool as_json, const std::vector<std::vector<std::string>>& commands,
                  const std::string& note) {
    std::string text = note;
    Document listed = Document::list();
    for (std::vector<std::string> words : commands) {
        listed.push(words);
        for (std::string& word : words)
            word = shell_word(word);
        text += join(words, " ") + '\n';
    }
    return conclude(as_json, findings_document({}).add("commands", listed), text, {});
}

}  // namespace nccl_diag
