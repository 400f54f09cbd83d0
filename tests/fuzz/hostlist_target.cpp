#include <set>

#include "slurm/hostlist.h"
#include "target.h"

namespace nccl_diag::fuzz {
namespace {

Input run_hostlist(std::string_view input) {
    constexpr std::size_t most = 200;
    const std::vector<std::string> hosts = expand_hostlist(input, most);
    expect(hosts.size() <= most, "a list keeps to its limit");
    const std::vector<std::string> again = expand_hostlist(compress_hostlist(hosts), most);
    const std::set<std::string> distinct(hosts.begin(), hosts.end());
    expect(again.size() == distinct.size() && std::set(again.begin(), again.end()) == distinct,
           "the short form names each host once, and no other");
    return Input::keep;
}

std::vector<std::string> hostlist_seeds() {
    return {"n[3,1-2],login", "gpu[08-10]", "r[1-2]n[9-10]-ib", "a b,,a\r\n", "n7,n07,n999999999999999999"};
}

}  // namespace

const Target hostlist_target{"hostlist", run_hostlist, hostlist_seeds};

}  // namespace nccl_diag::fuzz
