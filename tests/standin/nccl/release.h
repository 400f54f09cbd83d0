#pragma once

namespace standin {

/// The release that a library imitates. Its definition is all that differs between the two.
struct Release {
    int version;
    const char* banner;
    /// As 2.18: its log lines, connections made during init, and no profiler.
    bool old;
};

extern const Release release_imitated;

}  // namespace standin
