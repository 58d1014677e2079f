berth_library(berth_net FOLDERS . USES berth_proto fmt::fmt OpenSSL::SSL)
