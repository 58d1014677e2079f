berth_library(berth_views
  FOLDERS .
  USES berth_model)
# JSON's templates take twice as long to compile at -O2, for little gain.
target_compile_options(berth_views PRIVATE $<$<CONFIG:Release>:-O1>)
