#pragma once

#include <openssl/types.h>

#include "http/message.hpp"

namespace berth::http {

/// Answers a non-blocking socket's requests until it ends or breaks a limit. `tls` may be null. The
/// caller closes the socket.
void serve_connection(int socket, SSL_CTX* tls,
                      const std::function<Response(const Request&)>& answer);

}  // namespace berth::http
