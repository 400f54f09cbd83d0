// CUDA needs the shadow gap, and PMIx and CUDA keep memory until exit.
extern "C" const char* __asan_default_options() {
    return "protect_shadow_gap=0:detect_leaks=0";
}
