#pragma once

#include <string>
#include <string_view>

#include "util/format.h"

namespace nccl_diag {

/// Safe as an element's content and as an attribute in double quotes.
std::string markup_text(std::string_view text);

/// A page that runs no script and loads nothing. `body` is markup.
std::string plain_page(const std::string& title, const std::string& body);

}  // namespace nccl_diag
