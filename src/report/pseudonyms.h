#pragma once

#include <map>
#include <set>
#include <string>
#include <string_view>
#include <unordered_map>
#include <unordered_set>

namespace nccl_diag {

/// Replaces hosts, addresses, users and paths in text with HOST1, ADDRESS1, USER1 and PATH1: the same name
/// always with the same, and different names with different ones.
class Pseudonyms {
  public:
    void add_host(std::string_view name);
    void add_user(std::string_view name);
    /// A path that its look alone may not give away: a relative one, or one with spaces.
    void add_path(std::string_view path);

    /// Finds the hosts and users that `text` gives away by their place in it, as in "host:pid:tid".
    void learn_from(std::string_view text);

    std::string redacted(std::string_view text);

    /// For text that is one path. The system's paths stay, and so do the names of source files and libraries.
    std::string path(std::string_view text);

  private:
    std::string pseudonym(const char* kind, std::string_view name);
    std::size_t replace_path(std::string_view text, std::size_t at, std::string& result);
    std::size_t replace_word(std::string_view text, std::size_t at, std::string& result);
    std::string name_in_word(std::string_view name);
    std::string with_names_replaced(std::string_view word);

    std::map<std::string, std::unordered_map<std::string, std::size_t>> numbers_;  ///< By kind, then name.
    std::unordered_set<std::string> hosts_;
    std::unordered_set<std::string> host_patterns_;  ///< "gpu#" stands for gpu07, which no field may name.
    std::set<std::string> domains_;
    std::unordered_set<std::string> users_;
    std::map<std::size_t, std::set<std::string, std::less<>>> paths_;  ///< By length.
};

}  // namespace nccl_diag
