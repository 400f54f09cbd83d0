#include "standalone/secret.h"

#include <pwd.h>
#include <unistd.h>

#include "launcher/spawn.h"
#include "posix/files.h"

namespace nccl_diag {

namespace {

std::string secret_in(const std::string& home) {
    const std::string folder = home + "/.nccl-diag", path = folder + "/secret";
    make_private_folder(folder);
    if (access(path.c_str(), F_OK) != 0) {
        const std::string draft = path + "." + random_hex(8);
        replace_file(draft, random_hex(32));
        // Of the hosts that get here together one wins, also over NFS, and all then read its file.
        const int error = link(draft.c_str(), path.c_str()) == 0 ? 0 : errno;
        unlink(draft.c_str());
        errno = error;
        if (error != 0 && error != EEXIST) throw_system_error("cannot make " + path);
    }
    const auto secret = read_plain_file(path, 4096);
    if (!secret) throw_system_error("cannot read " + path);
    if (secret->empty()) throw std::runtime_error(path + " is empty");
    return *secret;
}

}  // namespace

std::string shared_secret(const Variables& variables) try {
    if (std::string given = variable_text(variables, secret_variable); !given.empty()) return given;
    if (variables.contains("HOME")) return secret_in(variables.at("HOME"));
    const passwd* account = getpwuid(getuid());
    if (account == nullptr) throw std::runtime_error("there is no home folder");
    return secret_in(account->pw_dir);
} catch (const std::runtime_error& error) {
    throw std::runtime_error(std::string(error.what()) + "; or set " + secret_variable + " on all hosts");
}

}  // namespace nccl_diag
