#pragma once

#include "client/client.hpp"
#include "client/include/berth/client.hpp"

namespace berth {

/// The protocol-level client behind each object of the public interface.
class Session {
 public:
  /// `options.address` must not be empty.
  explicit Session(const ClientOptions& options);

  /// Returns a session with connections of its own, to a scheduler that is known to exist.
  [[nodiscard]] Session another(Timeout patience = {}) const;

  [[nodiscard]] const std::string& address() const { return options_.address; }
  client::Client& wire() { return patient_; }

  Result<Submitted> submit(Result<pb::Submit> request);

  /// Sends a request that may wait. The timeout also holds while the scheduler is away.
  Result<pb::Envelope> await(const pb::Envelope& request, Timeout timeout);

 private:
  ClientOptions options_;
  client::Client patient_;
  client::Client impatient_;
};

/// Spreads one timeout over several requests.
class Deadline {
 public:
  explicit Deadline(Timeout timeout) : timeout_(timeout) {}

  /// The result is never below zero.
  [[nodiscard]] Timeout left() const;
  [[nodiscard]] bool has_passed() const { return left() == Milliseconds(0); }

 private:
  Timeout timeout_;
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

Error to_error(const client::Error& error);

/// Refuses a request that is too large for a frame, on which the scheduler would only hang up.
Result<> check_size(const google::protobuf::Message& request);

/// How far `read_output` came.
struct OutputEnd {
  enum class Kind : std::uint8_t { its_end, as_far_as_wanted, no_such_attempt };

  Kind kind = Kind::its_end;
  std::optional<int> exit_code;  ///< Only an Exec has one.
};

/// Reads the output of one attempt or Exec, from the request's offsets on, and moves those.
Result<OutputEnd> read_output(client::Protocol& wire, pb::ReadOutput& request,
                              const OutputTaker& take);

/// Reads the output of a task, from one attempt to the next.
Result<> read_logs(client::Protocol& wire, JobId job, const LogRequest& request,
                   const OutputTaker& take);

/// Turns a protocol-level result into a public one.
template <class T, class Convert>
auto converted(const client::Result<T>& result, Convert convert)
    -> Result<std::decay_t<decltype(convert(*result))>> {
  if (!result) return to_error(result.error());
  return convert(*result);
}

}  // namespace berth
