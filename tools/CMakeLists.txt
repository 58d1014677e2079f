berth_library(berth_tools_common
  FOLDERS common
  USES berth_views berth_native)

# The CLI links neither CAF nor RocksDB, whose loading would take longer than starting a job.
berth_executable(berth
  FOLDERS berth
  USES berth_tools_common berth_api berth_config berth_native CLI11::CLI11 Threads::Threads
  PRECOMPILE ${BERTH_COMMON_HEADERS} <filesystem> <nlohmann/json.hpp>)

# Loading and relocating the others would take a third of the time from `berth run` to the job.
if(BERTH_STATIC_CLI AND CMAKE_BUILD_TYPE STREQUAL Release)
  # Debian has fmt only as a shared library, which would load the shared libstdc++ too. So these
  # targets use its header-only form, which costs about 2 s for each file. The daemons have both
  # forms, which is safe because they are the same code of the same version.
  foreach(target berth berth_tools_common berth_api berth_client berth_net berth_config berth_views
                 berth_model berth_native berth_native_base berth_base)
    target_compile_definitions(${target} PRIVATE FMT_HEADER_ONLY=1)
  endforeach()
  # The archives follow all that needs them, and the shared libraries, which come last, are dropped.
  target_link_libraries(berth PRIVATE berth_views berth_client berth_net berth_model berth_base berth_proto
    -l:libprotobuf.a -l:libyaml-cpp.a -l:libssl.a -l:libcrypto.a)
  target_link_options(berth PRIVATE -no-pie -static-libstdc++ -static-libgcc)
endif()

# No part of these programs is built with -O0, however seldom it runs. The linker keeps one copy of
# each template, such as std::string's, for the whole process and its libraries.
berth_executable(berth-scheduler
  SOURCES berth-scheduler/main.cpp
  USES berth_tools_common berth_actors berth_http CLI11::CLI11)
# Calls into shared libraries, and their thread-local data, cost a busy scheduler about a tenth of its
# CPU. As above, the archives follow all that needs them.
if(BERTH_STATIC_SCHEDULER AND CMAKE_BUILD_TYPE STREQUAL Release)
  target_link_libraries(berth-scheduler PRIVATE berth_state berth_devices berth_views berth_host berth_core
    berth_config berth_model berth_client berth_net berth_proto
    -l:libprotobuf.a -l:librocksdb.a -l:libjemalloc_pic.a snappy gflags z bz2 lz4 zstd)
endif()
# With 100,000 jobs it starts 40% more tasks a second than with the C library's allocator.
if(NOT CMAKE_BUILD_TYPE STREQUAL Sanitize)
  target_sources(berth-scheduler PRIVATE berth-scheduler/allocator.cpp)
  target_link_libraries(berth-scheduler PRIVATE ${JEMALLOC_LIBRARY})
endif()

berth_executable(berth-node
  SOURCES berth-node/discover.cpp berth-node/main.cpp
  USES berth_tools_common berth_actors CLI11::CLI11)

berth_executable(berth-image
  SOURCES berth-image/bundle.cpp berth-image/drivers.cpp berth-image/join.cpp berth-image/main.cpp berth-image/runtime.cpp
          berth-image/sources.cpp
  USES berth_native nlohmann_json::nlohmann_json yaml-cpp
  PRECOMPILE <filesystem> <fmt/format.h> <nlohmann/json.hpp> <tl/expected.hpp>)
# Its time goes into the programs that it starts.
target_compile_options(berth-image PRIVATE -O0)

berth_executable(recover-inspect
  SOURCES recover-inspect/examine.cpp recover-inspect/main.cpp recover-inspect/repair.cpp
          recover-inspect/repair_plans.cpp recover-inspect/report.cpp
  USES berth_tools_common berth_host berth_state CLI11::CLI11)
# It runs once, on one folder, and its libraries do the work.
target_compile_options(recover-inspect PRIVATE $<$<CONFIG:Release>:-O1>)

add_subdirectory(berth-sim)

add_custom_target(programs DEPENDS berth berth-scheduler berth-node berth-shim berth-image recover-inspect berth-sim)
