#pragma once

#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

namespace nccl_diag {

/// Splits log lines into a form, which ranks share, and the words that vary. The page aligns the lines
/// of one form, and thousands of ranks' lines take a fraction of their size in it.
class LineForms {
  public:
    struct Form {
        std::vector<std::string> fixed;  ///< The text around the words.
        std::vector<std::string> words;  ///< Of the first line that had this form.
    };

    /// The form's number, then each word after a space. A word is empty where it is the form's own.
    std::string encode(std::string_view line, std::string_view host);

    const std::vector<Form>& forms() const { return forms_; }

  private:
    std::vector<Form> forms_;
    std::unordered_map<std::string, std::size_t> index_;
};

}  // namespace nccl_diag
