#include "nccl/release.h"

const standin::Release standin::release_imitated = {22809, "NCCL version 2.28.9+cuda13.0", false};
