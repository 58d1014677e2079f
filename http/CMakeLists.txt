# Beast and Asio are only headers, so the scheduler loads no library of Boost's.
find_package(Boost 1.74 CONFIG REQUIRED)
find_package(ZLIB REQUIRED)
# The CMake package of prometheus-cpp would need the libraries of the parts that are not used.
berth_import(prometheus::core prometheus/text_serializer.h prometheus-cpp-core)

file(GLOB_RECURSE files CONFIGURE_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/assets/*)
list(APPEND files ${CMAKE_CURRENT_SOURCE_DIR}/openapi.yaml)
foreach(file IN LISTS files)
  file(RELATIVE_PATH path ${CMAKE_CURRENT_SOURCE_DIR} ${file})
  list(FIND files ${file} number)
  string(APPEND embeddings "BERTH_EMBED(${number}, \"${file}\")\n")
  string(APPEND entries "      {\"${path}\", {berth_file_${number}, berth_file_end_${number}}},\n")
endforeach()
configure_file(assets.cpp.in assets.cpp @ONLY)
set_source_files_properties(${CMAKE_CURRENT_BINARY_DIR}/assets.cpp PROPERTIES
  OBJECT_DEPENDS "${files}" SKIP_PRECOMPILE_HEADERS ON)

# Apart from berth_actors, so that only the scheduler loads its libraries.
berth_library(berth_http
  SOURCES ${CMAKE_CURRENT_BINARY_DIR}/assets.cpp
  FOLDERS .
  USES berth_client berth_config berth_native berth_host berth_views spdlog::spdlog
  PRECOMPILE ${BERTH_COMMON_HEADERS} <filesystem> <functional> <mutex> <nlohmann/json.hpp>)
target_link_libraries(berth_http PRIVATE Boost::headers ZLIB::ZLIB prometheus::core Threads::Threads)
# Its time goes into the views and the libraries.
target_compile_options(berth_http PRIVATE $<$<CONFIG:Release>:-O1>)
