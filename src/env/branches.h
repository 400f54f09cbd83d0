#pragma once

#include "env/environment.h"

namespace nccl_diag::env {

struct ShellVariables {
    Environment exported;
    Environment unexported;
};

inline void mark_conditional(Variable& variable) {
    variable.computed = variable.conditional = true;
}

/// Marks as computed whatever differs between `before` and `now`, in `result`.
void mark_changes_computed(Environment& result, const Environment& before, const Environment& now);

/// Tracks a shell's variables through the parts of a script that may or may not run.
class Branches {
  public:
    enum class Kind {
        choice,      ///< `if` or `case`.
        guarded,     ///< What follows && or ||.
        group,       ///< Braces, which only hold commands together.
        subshell,    ///< It runs, but what it sets is lost.
        definition,  ///< A function where it is defined: it may never run, and sets nothing yet.
    };

    ShellVariables now;

    /// Throws UnreadableScript past a limit on what all branches together may copy.
    void open(Kind kind);
    /// Begins an `else` or the next pattern of a `case`, with the variables that the first branch had.
    void next_branch();
    /// Ends the innermost part. A variable that any of its branches changed counts as computed from here on.
    void close();

    std::size_t depth() const { return open_.size(); }
    bool is_in(Kind kind) const { return !open_.empty() && open_.back().kind == kind; }
    /// What was exported before the first of the open parts that may not run; null if all do.
    const Environment* last_certain() const;

  private:
    struct Part {
        Kind kind;
        ShellVariables before, after;
    };

    void count_copy();

    std::vector<Part> open_;
    std::size_t bytes_copied_ = 0;
};

/// Roughly the memory that the variables take.
std::size_t bytes_of(const Environment& environment);

}  // namespace nccl_diag::env
