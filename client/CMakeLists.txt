berth_library(berth_client
  SOURCES client.cpp frame.cpp socket.cpp
  USES berth_proto fmt::fmt)
