#include "launcher/standalone/secret.h"

#include <pwd.h>
#include <unistd.h>

#include <stdexcept>

#include "protocol/user_secret.h"
#include "util/child.h"

namespace nccl_diag {

std::string account_home() try {
    return run_with_timeout(home_timeout, "the user database", [] {
        const passwd* account = getpwuid(getuid());
        return account != nullptr ? account->pw_dir : "";
    });
} catch (const std::runtime_error&) {
    return {};
}

std::string shared_secret(const Variables& variables) try {
    if (std::string given = variable_text(variables, secret_variable); !given.empty()) return given;
    const std::string home = variables.contains("HOME") ? variables.at("HOME") : account_home();
    if (home.empty()) throw std::runtime_error("there is no home folder");
    return run_with_timeout(home_timeout, home, [&] { return secret_in(home, "secret"); });
} catch (const std::runtime_error& error) {
    throw std::runtime_error(std::string(error.what()) + "; or set " + secret_variable + " on all hosts");
}

}  // namespace nccl_diag
