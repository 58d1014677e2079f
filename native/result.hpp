#pragma once

#include <cerrno>
#include <cstring>
#include <string>
#include <tl/expected.hpp>

namespace berth::native {

/// A value, or a sentence for the user that names the cause.
template <class T = void>
using Result = tl::expected<T, std::string>;

inline tl::unexpected<std::string> fail(std::string cause) {
  return tl::unexpected(std::move(cause));
}

/// "cannot ACTION SUBJECT: " and the system's words for `error`.
inline tl::unexpected<std::string> cannot(std::string_view action, std::string_view subject,
                                          int error = errno) {
  std::string text = "cannot ";
  text.append(action).append(" ").append(subject).append(": ").append(strerrordesc_np(error));
  return tl::unexpected(std::move(text));
}

}  // namespace berth::native
