berth_library(berth_client
  SOURCES certificates.cpp client.cpp digest.cpp frame.cpp network.cpp socket.cpp tls.cpp
  USES berth_proto fmt::fmt OpenSSL::SSL)
