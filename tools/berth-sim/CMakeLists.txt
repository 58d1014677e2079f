berth_library(berth_fault_simulation
  SOURCES faults/campaign.cpp faults/machine.cpp faults/node_process.cpp faults/people.cpp
          faults/scheduler_process.cpp faults/simulation.cpp
  USES berth_state Threads::Threads
  PRECOMPILE ${BERTH_COMMON_HEADERS} <deque> <functional> <random>)
# The time goes into the code under test, so more would only slow the build.
target_compile_options(berth_fault_simulation PRIVATE -O1)

berth_executable(berth-sim
  SOURCES main.cpp
  USES berth_fault_simulation berth_tools_common CLI11::CLI11)
target_compile_options(berth-sim PRIVATE -O0)
