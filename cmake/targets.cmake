# Settings that all of Berth's own targets share.
add_library(berth_settings INTERFACE)
target_include_directories(berth_settings INTERFACE ${PROJECT_SOURCE_DIR})
target_compile_definitions(berth_settings INTERFACE BERTH_VERSION="${PROJECT_VERSION}")
target_compile_options(berth_settings INTERFACE
  -Wall -Wextra -Wshadow=local -Wno-missing-field-initializers
  # GCC 12 reports overlapping copies inside std::string's operator+ that cannot happen.
  -Wno-restrict
  $<$<BOOL:${BERTH_WARNINGS_AS_ERRORS}>:-Werror>)
target_link_options(berth_settings INTERFACE LINKER:--as-needed)
target_link_libraries(berth_settings INTERFACE tl::expected)

function(berth_configure target)
  cmake_parse_arguments(ARG "" "" "SOURCES;FOLDERS;USES;PRECOMPILE" ${ARGN})
  foreach(folder IN LISTS ARG_FOLDERS)
    file(GLOB_RECURSE found CONFIGURE_DEPENDS ${folder}/*.cpp)
    list(APPEND ARG_SOURCES ${found})
  endforeach()
  target_sources(${target} PRIVATE ${ARG_SOURCES})
  target_link_libraries(${target} PUBLIC berth_settings ${ARG_USES})
  if(ARG_PRECOMPILE)
    target_precompile_headers(${target} PRIVATE ${ARG_PRECOMPILE})
  endif()
endfunction()

# berth_library(NAME SOURCES files... FOLDERS folders... USES targets... PRECOMPILE headers...)
# Each .cpp file in and below the FOLDERS is a source too.
function(berth_library target)
  add_library(${target} STATIC)
  berth_configure(${target} ${ARGN})
endfunction()

# Takes the same arguments as berth_library.
function(berth_executable target)
  add_executable(${target})
  berth_configure(${target} ${ARGN})
endfunction()

set(BERTH_COMMON_HEADERS
  <algorithm> <map> <optional> <set> <string> <variant> <vector> <fmt/format.h> <tl/expected.hpp>
  <proto/plugin.pb.h> <proto/records.pb.h> <proto/wire.pb.h>)
