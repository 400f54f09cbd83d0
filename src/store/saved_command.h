#pragma once

#include <functional>
#include <string>
#include <vector>

#include "evidence/step.h"

// Any value on a command line may be a password, so a saved command holds none. Its words are the program,
// the script, the options' names, and for each value either "<3fa9c1d2>", a digest under a key that only the
// user has, or "***" where there was no key. A value that was joined to its option stays joined:
// "--lr=<3fa9c1d2>".
namespace nccl_diag {

inline constexpr std::string_view unknown_value = "***";

/// Gives 8 or more hexadecimal digits. Without a function, every value becomes "***".
using DigestFunction = std::function<std::string(const std::string& text)>;

/// Whether a word is the path of a program that exists, which no password is. Without a function, none is.
using ScriptTest = std::function<bool(const std::string& word)>;

/// A digest does not change with the job number of `step`, as that of "/runs/4211" would.
std::vector<std::string> without_values(const std::vector<std::string>& words, const std::string& step,
                                        const DigestFunction& digest = {}, const ScriptTest& is_script = {});

/// Turns the launch of a step saved by 0.1.0 into the present form. Leaves any other as it is.
void hide_plain_values(Evidence& evidence, const DigestFunction& digest = {});

/// The words as they would be typed in a shell, but for the digests.
std::string command_text(const std::vector<std::string>& words);

bool hides_values(const std::vector<std::string>& words);

enum class CommandMatch { same, different, unknown };

/// Digests tell something only if both steps had the same key.
CommandMatch compare_commands(const Evidence& one, const Evidence& other);

}  // namespace nccl_diag
