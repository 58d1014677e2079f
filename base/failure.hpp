#pragma once

#include <fmt/format.h>

#include <cstdint>
#include <string>
#include <tl/expected.hpp>
#include <utility>

namespace berth {

/// Why something could not be done. Code decides by `code` alone; the message is for people.
struct Failure {
  enum class Code : std::uint8_t {
    other,
    invalid,  ///< The input is wrong.
    not_found,
    denied,
    never_fits,   ///< No known node could hold the job.
    unavailable,  ///< Asking again later may work.
    limit,        ///< The caller has too much of something.
    disk_full,
    damaged,  ///< A store's files are wrong, as opposed to out of reach or too new.
  };

  /// Implicit, since most failures have no code that a caller could act on.
  Failure(std::string text) : message(std::move(text)) {}  // NOLINT(google-explicit-constructor)
  Failure(Code kind, std::string text) : code(kind), message(std::move(text)) {}

  bool operator==(const Failure&) const = default;

  Code code = Code::other;
  std::string message;  ///< Names the cause, and the remedy if there is one.
};

/// A value, or the reason why there is none.
template <class T = void>
using Expected = tl::expected<T, Failure>;

template <class... Args>
tl::unexpected<Failure> fail(Failure::Code code, fmt::format_string<Args...> format,
                             Args&&... args) {
  return tl::unexpected(Failure(code, fmt::format(format, std::forward<Args>(args)...)));
}

template <class... Args>
tl::unexpected<Failure> fail(fmt::format_string<Args...> format, Args&&... args) {
  return fail(Failure::Code::other, format, std::forward<Args>(args)...);
}

/// For `map_error`: gives a failure the code that it has for this caller.
inline auto with_code(Failure::Code code) {
  return [code](const Failure& cause) { return Failure(code, cause.message); };
}

/// For `map_error`: puts words before a failure's message, and keeps its code.
inline auto prefixed(std::string words) {
  return [words = std::move(words)](const Failure& cause) {
    return Failure(cause.code, words + cause.message);
  };
}

}  // namespace berth
