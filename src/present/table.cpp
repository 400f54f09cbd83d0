#include "present/table.h"

#include <algorithm>

#include "util/strings.h"

namespace nccl_diag {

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
