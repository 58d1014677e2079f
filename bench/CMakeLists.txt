berth_executable(berth-floor SOURCES floor.cpp USES berth_native)

berth_executable(berth-load
  SOURCES load/main.cpp load/peers.cpp load/wire.cpp
  USES berth_client berth_core berth_native_base)

add_custom_target(berth-bench DEPENDS programs berth-floor berth-load)
