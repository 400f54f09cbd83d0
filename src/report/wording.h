#pragma once

#include <string>

#include "evidence/verdict.h"

namespace nccl_diag {

/// Makes the sentences of a verdict, from the texts in evidence/causes.def and evidence/details.def.
///
/// In those texts `{name}` stands for a part of the Subject; wording.cpp lists the names. `<a|b>` gives the
/// first alternative in which no such part is empty or 0, and otherwise nothing. A line feed begins another
/// paragraph.
VerdictText text_of(const Verdict& verdict);

/// "ranks 0-1,3", "rank 2 and task 5"; empty if only hosts are known.
std::string ranks_text(const RankIds& ids);

/// "rank 2 on n3", or "on n3" where no rank is known.
std::string where_text(const RankIds& ids);

/// "collective 12, AllReduce of 1024 float32 (communicator 4f9c33ac)".
std::string wait_text(const WaitSite& site);

/// "is idle", "is reading or writing files". `exit` is that of a rank that has ended.
std::string doing_text(Doing doing, const std::optional<Exit>& exit);

/// "exited with status 3", "was killed by signal 11 (SIGSEGV)".
std::string exit_text(const Exit& exit, bool several = false);

}  // namespace nccl_diag
