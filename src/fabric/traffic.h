#pragma once

#include "evidence/finding.h"
#include "fabric/counters.h"

namespace nccl_diag::fabric {

struct Options {
    std::string spines;  ///< A shell pattern for the neighbours that are spines.
    double seconds = 0;  ///< Between the first and last reading, where the files do not say.
    int flows = 0;       ///< Into or out of each leaf; 0 for the fewest that fit the counters.
    int threshold_percent = 1;
    int min_drops = 100;
};

/// One direction between a leaf and a neighbour, over all the ports that join them.
struct Link {
    std::string leaf, neighbour;
    bool to_spine = false;
    bool upward = false;
    double traffic = 0;
    double drops = 0;

    const std::string& from() const { return upward == to_spine ? leaf : neighbour; }
    const std::string& to() const { return upward == to_spine ? neighbour : leaf; }
};

/// How one leaf's traffic in one direction is shared among its uplinks.
struct Spread {
    std::string leaf, busiest;
    bool upward = false;
    int uplinks = 0, flows = 0;
    double share = 0;
    double chance = 1;  ///< At most this, under fair hashing, of a share so large.
};

struct Traffic {
    bool timed = false;       ///< Traffic is in Gb/s; otherwise in GB over the interval.
    std::vector<Link> links;  ///< Those above a threshold.
    std::vector<std::string> nodes, leaves, spines;
    std::vector<Spread> spreads;
    Findings findings;

    const char* unit() const { return timed ? "Gb/s" : "GB"; }
};

/// Throws std::runtime_error if the counters are too few to say anything.
Traffic analyse(const std::map<std::string, Leaf>& leaves, const Options& options);

}  // namespace nccl_diag::fabric
