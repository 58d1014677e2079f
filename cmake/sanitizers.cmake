# The build types of scripts/sanitize (GCC) and scripts/fuzz (Clang). Other builds are not affected.
set(sanitizers -fsanitize=address,undefined -fno-sanitize-recover=all -fno-omit-frame-pointer
  # It needs type information that not every library has, and is slow to compile.
  -fno-sanitize=vptr)

if(CMAKE_BUILD_TYPE STREQUAL Sanitize)
  set(BERTH_SANITIZER_REPORTS /var/tmp/berth-sanitizer-reports CACHE PATH "Where reports go")
  # Checks as calls, not inline, and no optimisation: compiling takes longer than the tests do.
  add_compile_options(${sanitizers} -O0 -g1 --param=asan-instrumentation-with-call-threshold=0)
  add_compile_definitions(NDEBUG _GLIBCXX_ASSERTIONS)
  # With GCC's shared run-times, the undefined-behaviour sanitizer ignores log_path.
  add_link_options(${sanitizers} -static-libasan -static-libubsan)

  configure_file(cmake/sanitizer_options.cpp.in sanitizer_options.cpp @ONLY)
  add_library(berth_sanitizer_options OBJECT ${PROJECT_BINARY_DIR}/sanitizer_options.cpp)
  link_libraries(berth_sanitizer_options)
elseif(CMAKE_BUILD_TYPE STREQUAL Fuzz)
  set(BERTH_LIBFUZZER ON)
  add_compile_options(${sanitizers} -fsanitize=fuzzer-no-link -O1 -g1 -Wno-unknown-warning-option)
  add_compile_definitions(NDEBUG _GLIBCXX_ASSERTIONS)
  add_link_options(${sanitizers})
endif()
