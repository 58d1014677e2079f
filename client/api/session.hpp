#pragma once

#include "client/client.hpp"
#include "client/include/berth/client.hpp"

namespace berth {

/// The protocol-level client behind each object of the public interface.
class Session {
 public:
  Session(const std::string& address, std::optional<client::Credentials> credentials,
          Milliseconds patience);

  /// With connections of its own, to a scheduler that is known to exist.
  [[nodiscard]] Session another() const;

  [[nodiscard]] const std::string& address() const { return address_; }
  client::Client& wire() { return patient_; }

  Result<Submitted> submit(Result<pb::Submit> request);

  /// For a request that waits. The timeout also holds while the scheduler is away.
  Result<pb::Envelope> await(const pb::Envelope& request, Timeout timeout);

 private:
  std::string address_;
  std::optional<client::Credentials> credentials_;
  Milliseconds patience_;
  client::Client patient_;
  client::Client impatient_;
};

/// Spreads one timeout over several requests.
class Deadline {
 public:
  explicit Deadline(Timeout timeout) : timeout_(timeout) {}

  /// Never below zero.
  [[nodiscard]] Timeout left() const;
  [[nodiscard]] bool has_passed() const { return left() == Milliseconds(0); }

 private:
  Timeout timeout_;
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

Error to_error(const client::Error& error);

/// The scheduler would only hang up on a request that is too large for a frame.
Result<> check_size(const google::protobuf::Message& request);

/// Turns a protocol-level result into a public one.
template <class T, class Convert>
auto converted(const client::Result<T>& result, Convert convert)
    -> Result<decltype(convert(*result))> {
  if (!result) return to_error(result.error());
  return convert(*result);
}

}  // namespace berth
