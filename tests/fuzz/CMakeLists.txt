berth_library(berth_fuzz_driver SOURCES driver.cpp)
if(BERTH_LIBFUZZER)
  target_compile_definitions(berth_fuzz_driver PRIVATE BERTH_LIBFUZZER)
  target_link_options(berth_fuzz_driver INTERFACE -fsanitize=fuzzer)
else()
  add_compile_options(-O0)
endif()

# berth_fuzz_target(NAME LIBRARY...) makes the program fuzz-NAME from NAME_fuzz.cpp, and a test
# that runs it on the files in seeds/NAME.
function(berth_fuzz_target name)
  berth_executable(fuzz-${name} SOURCES ${name}_fuzz.cpp USES berth_fuzz_driver ${ARGN})
  add_test(NAME FuzzSeeds.${name} COMMAND fuzz-${name} ${CMAKE_CURRENT_SOURCE_DIR}/seeds/${name})
endfunction()

berth_fuzz_target(amounts berth_core)
berth_fuzz_target(frames berth_client)
berth_fuzz_target(scheduler berth_state)
berth_fuzz_target(amd_script berth_devices)
berth_fuzz_target(fpga_reports berth_devices)
berth_fuzz_target(nvidia berth_devices)
