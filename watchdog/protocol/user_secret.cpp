#include "protocol/user_secret.h"

#include <unistd.h>

#include <system_error>

#include "protocol/channel.h"
#include "util/files.h"

namespace nccl_diag {
namespace {

void create_secret(const std::string& path) {
    std::string random(32, '\0');
    if (getentropy(random.data(), random.size()) != 0)
        throw std::system_error(errno, std::generic_category(), "getentropy");
    const std::string draft = path + "." + derived_key(random, "draft").substr(0, 16);
    replace_file(draft, derived_key(random, "secret"));
    // Of the hosts that get here together one wins, also over NFS, and all then read its file.
    const int error = link(draft.c_str(), path.c_str()) == 0 ? 0 : errno;
    unlink(draft.c_str());
    if (error != 0 && error != EEXIST)
        throw std::system_error(error, std::generic_category(), "cannot make " + path);
}

}  // namespace

std::string secret_in(const std::string& home, const std::string& name) {
    const std::string folder = home + "/.nccl-diag", path = folder + "/" + name;
    make_private_folder(folder);
    if (access(path.c_str(), F_OK) != 0) create_secret(path);
    const auto secret = read_plain_file(path, 4096);
    if (!secret) throw std::system_error(errno, std::generic_category(), "cannot read " + path);
    if (secret->empty()) throw std::runtime_error(path + " is empty");
    return *secret;
}

}  // namespace nccl_diag
