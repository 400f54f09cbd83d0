// In C, because C++ would not export the constants that the macro defines.
#include <slurm/spank.h>

SPANK_PLUGIN(nccl_diag, 1)
