berth_executable(berth-floor SOURCES floor.cpp USES berth_native)

berth_executable(berth-load
  SOURCES load/main.cpp load/peers.cpp load/wire.cpp
  USES berth_client berth_core berth_native_base)
# It shares the processor with what it measures.
if(NOT CMAKE_BUILD_TYPE STREQUAL Sanitize)
  target_link_libraries(berth-load PRIVATE ${JEMALLOC_LIBRARY})
endif()

add_custom_target(berth-bench DEPENDS programs berth-floor berth-load)
