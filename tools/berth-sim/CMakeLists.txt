berth_library(berth_fault_simulation
  FOLDERS faults
  USES berth_state Threads::Threads
  PRECOMPILE ${BERTH_COMMON_HEADERS} <deque> <functional> <random>)
# The time goes into the code under test, so more would only slow the build.
target_compile_options(berth_fault_simulation PRIVATE -O1)

berth_library(berth_pack_simulation
  SOURCES pack/baselines.cpp pack/csv.cpp pack/replay.cpp pack/trace.cpp
  USES berth_core)

berth_executable(berth-sim
  SOURCES main.cpp pack/command.cpp
  USES berth_fault_simulation berth_pack_simulation berth_tools_common CLI11::CLI11)
target_compile_options(berth-sim PRIVATE $<$<CONFIG:Release>:-O1>)
