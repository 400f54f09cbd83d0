#include "nccl/release.h"

const standin::Release standin::release_imitated = {21803, "RCCL version 2.18.3+hip6.0 HEAD:standin", true};
