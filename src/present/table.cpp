#include "present/table.h"

#include <algorithm>

#include "util/strings.h"

namespace nccl_diag {

std::string table_text(const TableRows& rows) {
    constexpr std::size_t widest_column = 48;
    std::vector<std::size_t> widths;
    for (const auto& row : rows) {
        widths.resize(std::max(widths.size(), row.size()));
        for (std::size_t column = 0; column < row.size(); ++column)
            widths[column] = std::max(widths[column], std::min(row[column].size(), widest_column));
    }
    std::string text;
    for (const auto& row : rows) {
        std::string line;
        for (std::size_t column = 0; column < row.size(); ++column) {
            line += printable(row[column]);
            line.append(2 + widths[column] - std::min(widths[column], row[column].size()), ' ');
        }
        text += line.substr(0, line.find_last_not_of(' ') + 1) + '\n';
    }
    return text;
}

std::string markup_text(std::string_view text) {
    std::string safe;
    for (const char letter : printable(text)) {
        if (std::string_view("<>&\"'").find(letter) == std::string_view::npos)
            safe += letter;
        else
            safe += "&#" + std::to_string(letter) + ';';
    }
    return safe;
}

std::string plain_page(const std::string& title, const std::string& body) {
    return R"(<!DOCTYPE html><html lang="en"><meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width">
<style>body{font:15px/1.5 system-ui,sans-serif;margin:2em;color:#1c2430;background:#fff}
svg{max-width:100%;height:auto}svg text{font:11px system-ui,sans-serif}</style>
<title>)" + markup_text(title) +
           "</title>\n<h1>" + markup_text(title) + "</h1>\n" + body + "</html>\n";
}

}  // namespace nccl_diag
