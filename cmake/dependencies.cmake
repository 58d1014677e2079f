find_package(Threads REQUIRED)
find_package(OpenSSL 3 REQUIRED)
find_package(Protobuf REQUIRED)
find_package(RocksDB CONFIG REQUIRED)
find_package(yaml-cpp CONFIG REQUIRED)
find_package(fmt CONFIG REQUIRED)
find_package(spdlog CONFIG REQUIRED)
find_package(CLI11 CONFIG REQUIRED)
find_package(tl-expected CONFIG REQUIRED)
find_package(pugixml CONFIG REQUIRED)
find_package(nlohmann_json CONFIG REQUIRED)

# CAF and libbpf ship no CMake package.
function(berth_import target header library)
  find_path(${library}_INCLUDE_DIR ${header} REQUIRED)
  find_library(${library}_LIBRARY ${library} REQUIRED)
  add_library(${target} UNKNOWN IMPORTED)
  set_target_properties(${target} PROPERTIES
    IMPORTED_LOCATION ${${library}_LIBRARY}
    INTERFACE_INCLUDE_DIRECTORIES ${${library}_INCLUDE_DIR})
endfunction()

berth_import(CAF::core caf/all.hpp caf_core)
berth_import(CAF::io caf/io/all.hpp caf_io)
berth_import(libbpf::bpf bpf/bpf.h bpf)
find_library(LDNS_LIBRARY ldns REQUIRED)
# The archive, so that the command line has no further library to load.
find_library(UTF8PROC_ARCHIVE libutf8proc.a REQUIRED)
find_library(HWLOC_LIBRARY hwloc REQUIRED)
find_library(JEMALLOC_LIBRARY jemalloc REQUIRED)
