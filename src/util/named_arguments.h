#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

namespace nccl_diag {

/// The "--name value" pairs with which the launcher starts our programs. Throws std::invalid_argument.
class NamedArguments {
  public:
    explicit NamedArguments(const std::vector<std::string>& arguments);

    std::string text(const std::string& name, const std::optional<std::string>& fallback = {});
    int number(const std::string& name, int min_value, std::optional<int> fallback = {});
    void refuse_the_rest() const;

  private:
    std::map<std::string, std::string> values_;
};

}  // namespace nccl_diag
