find_package(GTest CONFIG REQUIRED)
include(GoogleTest)

# It lies beside the programs. Like a vendor's library, it is built with no sanitizer.
add_library(stand-in-nvml MODULE devices/stand_in_nvml.cpp)
set_target_properties(stand-in-nvml PROPERTIES
  LIBRARY_OUTPUT_DIRECTORY ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}
  COMPILE_OPTIONS -O0 LINK_OPTIONS "" LINK_LIBRARIES berth_settings)

berth_library(berth_test_checkout SOURCES checkout.cpp)
target_compile_definitions(berth_test_checkout PRIVATE BERTH_SOURCE_DIR="${PROJECT_SOURCE_DIR}")

file(GLOB device_tests CONFIGURE_DEPENDS devices/*_test.cpp)
berth_executable(berth-unit-tests
  FOLDERS actors base config core native net sim state
  SOURCES ${device_tests}
  USES berth_client berth_config berth_devices berth_fault_simulation berth_native berth_pack_simulation berth_state RocksDB::rocksdb-shared
       berth_test_checkout GTest::gtest_main GTest::gmock
  PRECOMPILE ${BERTH_COMMON_HEADERS} <filesystem> <fstream> <functional> <random>
             <gtest/gtest.h> <gmock/gmock.h>)
# The code under test is optimised in its own libraries; the tests compile much faster without.
target_compile_options(berth-unit-tests PRIVATE -O0)
add_dependencies(berth-unit-tests stand-in-nvml)
gtest_discover_tests(berth-unit-tests DISCOVERY_MODE PRE_TEST)

foreach(folder chaos client cluster fuzz http web)
  add_subdirectory(${folder})
endforeach()

# Only an unoptimised file calls std::move. tools/CMakeLists.txt says what such a file costs.
if(CMAKE_BUILD_TYPE STREQUAL Release)
  add_test(NAME Build.NoUnoptimisedFileIsLinkedIn
    COMMAND bash -o pipefail -c "${CMAKE_NM} -A \"$@\" | awk '/ _ZSt4moveI.*remove_reference/ { print $1; exit 1 }'"
            - berth berth-scheduler berth-node berth-shim berth-sim recover-inspect
    WORKING_DIRECTORY ${CMAKE_RUNTIME_OUTPUT_DIRECTORY})
endif()

if(BERTH_STATIC_CLI AND CMAKE_BUILD_TYPE STREQUAL Release)
  add_test(NAME Build.TheCommandLineLoadsNoCppLibrary
    COMMAND bash -o pipefail -c "ldd berth | awk '/libstdc|libfmt/ { print $1; exit 1 }'"
    WORKING_DIRECTORY ${CMAKE_RUNTIME_OUTPUT_DIRECTORY})
endif()
