#pragma once

#include <cerrno>
#include <cstring>
#include <string>

#include "base/failure.hpp"

namespace berth::native {

/// Unlike `berth::fail` it formats nothing, so the shim needs no library for it.
inline tl::unexpected<Failure> fail(std::string cause) {
  return tl::unexpected(Failure(std::move(cause)));
}

/// "cannot ACTION SUBJECT: " and the system's words for `error`.
inline tl::unexpected<Failure> cannot(std::string_view action, std::string_view subject,
                                      int error = errno) {
  std::string text = "cannot ";
  text.append(action).append(" ").append(subject).append(": ").append(strerrordesc_np(error));
  return fail(std::move(text));
}

}  // namespace berth::native
