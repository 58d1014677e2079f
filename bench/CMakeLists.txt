berth_executable(berth-bench
  SOURCES bench.cpp
  USES berth_native)
add_dependencies(berth-bench programs)
