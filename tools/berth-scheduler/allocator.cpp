// Sets up jemalloc. A build with sanitizers leaves out both it and this file.

/// The default of four arenas a core takes memory that few threads do not need.
extern "C" {
const char* malloc_conf = "narenas:2";  // NOLINT(*-non-const-global-variables,*-internal-linkage)
}
