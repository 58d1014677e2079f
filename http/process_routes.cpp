// The routes for what a process reads and writes, and for sessions: further processes in a task.

#include <google/protobuf/stubs/strutil.h>

#include <bit>
#include <csignal>
#include <cstdlib>

#include "base/text.hpp"
#include "http/body.hpp"
#include "native/sys/files.hpp"
#include "net/digest.hpp"

namespace berth::http {
namespace {

using Type = Parameter::Type;

constexpr std::size_t kInputPieceBytes = 65536;

/// A task's own process has the session 0.
struct Target {
  pb::ContainerRef attempt;
  std::uint32_t session = 0;

  /// Makes the request name this process.
  template <class Message>
  Message& address(Message& request) const {
    *request.mutable_container() = attempt;
    request.set_session(session);
    return request;
  }
};

client::Result<Target> chosen_task(Call& call) {
  return call.scheduler.show(call.job, 0)
      .and_then([&](const pb::JobView& job) {
        return client::find_task(job, call.text("group"), call.index());
      })
      .map([&](pb::ContainerRef attempt) {
        attempt.set_attempt(static_cast<std::uint32_t>(call.number("attempt", 1)));
        return Target{std::move(attempt)};
      });
}

/// The id encodes where the process runs, so the server keeps no state and may restart.
std::string session_id(const Target& target) {
  const pb::ContainerRef& in = target.attempt;
  return fmt::format("{}-{}-{}-{}-{}", in.job(), in.group(), in.index(), in.attempt(),
                     target.session);
}

client::Result<Target> chosen_session(Call& call) {
  std::vector<std::uint64_t> numbers;
  for (const std::string_view part : native::split(call.subject, '-'))
    numbers.push_back(parse_count(part, UINT64_MAX).value_or(0));
  numbers.resize(5);
  Target target{{}, static_cast<std::uint32_t>(numbers[4])};
  target.attempt.set_job(numbers[0]);
  target.attempt.set_group(static_cast<std::uint32_t>(numbers[1]));
  target.attempt.set_index(static_cast<std::uint32_t>(numbers[2]));
  target.attempt.set_attempt(static_cast<std::uint32_t>(numbers[3]));
  if (target.session != 0 && session_id(target) == call.subject) return target;
  return invalid(fmt::format("'{}' is not a session's id", call.subject));
}

// ---- Output ----

/// Drops a UTF-8 character at the end whose last bytes have yet to come.
std::string_view whole_characters(std::string_view bytes) {
  for (std::size_t back = 1; back <= std::min<std::size_t>(3, bytes.size()); ++back) {
    const auto length = static_cast<std::size_t>(
        std::countl_one(static_cast<unsigned char>(bytes[bytes.size() - back])));
    if (length == 1) continue;
    return length > back && length <= 4 ? bytes.substr(0, bytes.size() - back) : bytes;
  }
  return bytes;
}

std::string to_base64(std::string_view bytes) {
  std::string text;
  google::protobuf::Base64Escape({bytes.data(), bytes.size()}, &text);
  return text;
}

Outcome read_output(Call& call, const Target& target) {
  pb::Envelope request;
  pb::ReadOutput& read = target.address(*request.mutable_read_output());
  read.set_follow(call.flag("follow"));
  read.set_skip_cuts(call.flag("skip_cuts"));
  const bool encoded = call.flag("base64");
  pb::Output output;
  std::string_view out;
  std::string_view err;
  // A follower who was given half a character would come straight back for the same half.
  do {
    read.set_stdout_offset(call.number("stdout_offset") + output.stdout_bytes().size());
    read.set_stderr_offset(call.number("stderr_offset") + output.stderr_bytes().size());
    const auto reply = call.ask_in_time(request, read.follow());
    if (!reply) return tl::unexpected(reply.error());
    if (!reply->has_value()) break;
    pb::Output next = reply->value().output();
    next.mutable_stdout_bytes()->insert(0, output.stdout_bytes());
    next.mutable_stderr_bytes()->insert(0, output.stderr_bytes());
    output = std::move(next);
    // Half a character just before a gap in the kept output will never be completed.
    const bool is_before_cut = output.more() && whole_characters(output.stdout_bytes()).empty() &&
                               whole_characters(output.stderr_bytes()).empty();
    const bool as_it_is = encoded || output.ended() || is_before_cut;
    out = as_it_is ? output.stdout_bytes() : whole_characters(output.stdout_bytes());
    err = as_it_is ? output.stderr_bytes() : whole_characters(output.stderr_bytes());
  } while (read.follow() && out.empty() && err.empty() && !output.ended() &&
           output.stdout_skipped() + output.stderr_skipped() == 0 && !output.no_such_attempt() &&
           std::chrono::steady_clock::now() < call.deadline);
  Json json{{"stdout", encoded ? to_base64(out) : std::string(out)},
            {"stderr", encoded ? to_base64(err) : std::string(err)},
            {"stdout_offset", call.number("stdout_offset") + output.stdout_skipped() + out.size()},
            {"stderr_offset", call.number("stderr_offset") + output.stderr_skipped() + err.size()},
            {"skipped", output.stdout_skipped() + output.stderr_skipped()},
            {"more", output.more()},
            {"ended", output.ended()},
            {"no_such_attempt", output.no_such_attempt()}};
  if (target.session != 0)
    json["exit_code"] = views::value_or_null(output.has_exit_code(), output.exit_code());
  return json_response(json);
}

// ---- Input ----

Outcome send_input(Call& call, const Target& target) {
  pb::Envelope request;
  pb::SendInput& piece = target.address(*request.mutable_send_input());
  // The caller names the attempt, and gives each one an input of its own.
  piece.set_repeatable(true);
  std::string bytes;
  constexpr std::uint64_t kAtItsEnd = UINT64_MAX;
  std::uint64_t offset = kAtItsEnd;
  bool close = false;
  config::Readers readers = config::bytes_into(bytes);
  readers["offset"] = config::parsed(
      offset, [](std::string_view text) { return parse_count(text, INT64_MAX / 2); });
  readers["close"] = config::parsed(close, config::parse_bool);
  readers["terminal"] = [&](const config::Value& value) {
    return read_window(value, *piece.mutable_window());
  };
  if (const auto read = read_body(call, readers); !read) return tl::unexpected(read.error());

  pb::InputTaken answer;
  bool taken = false;
  for (std::string_view rest = bytes; !taken;) {
    // The answer to an empty write tells how much input the process has had.
    const bool is_probe = offset == kAtItsEnd;
    piece.set_offset(is_probe ? 0 : offset);
    piece.set_bytes(std::string(rest.substr(0, is_probe ? 0 : kInputPieceBytes)));
    piece.set_close(close && rest.size() == piece.bytes().size());
    const auto reply = call.ask_in_time(request, true);
    if (!reply) return tl::unexpected(reply.error());
    if (!reply->has_value()) break;
    answer = reply->value().input_taken();
    if (answer.ended()) break;
    offset = is_probe ? answer.received() : offset + piece.bytes().size();
    rest.remove_prefix(piece.bytes().size());
    taken = rest.empty();
  }
  return json_response({{"taken", taken},
                        {"offset", views::value_or_null(offset != kAtItsEnd, offset)},
                        {"ended", answer.ended()},
                        {"no_such_attempt", answer.no_such_attempt()}});
}

// ---- Sessions ----

/// A repeat with the same key has the same number, and so starts nothing.
std::uint32_t session_number(const std::string& key) {
  if (key.empty()) return 1 + ::arc4random_uniform(UINT32_MAX);
  const auto hash = std::stoul(net::sha256_of(key).substr(0, 8), nullptr, 16);
  return std::max(1U, static_cast<std::uint32_t>(hash));
}

Outcome start_session(Call& call) {
  pb::Envelope request;
  pb::Exec& exec = *request.mutable_exec();
  config::Readers readers = process_into(exec);
  readers.merge(console_into([&]() -> pb::Console& { return *exec.mutable_console(); }));
  const auto attempt = read_body(call, readers).and_then([&] {
    return call.scheduler.running_attempt(call.job, call.text("group"), call.index());
  });
  if (!attempt) return tl::unexpected(attempt.error());
  const Target target{*attempt, session_number(call.request.header("idempotency-key"))};
  target.address(exec);
  return call.ask_in_time(request, false).and_then([&](const auto& reply) -> Outcome {
    if (!reply || reply->input_taken().ended()) return invalid("the task has just ended");
    Response response = json_response({{"id", session_id(target)}});
    response.status = 201;
    return response;
  });
}

Outcome give_order(Call& call, const Target& target, pb::SendInput order) {
  pb::Envelope request;
  *request.mutable_send_input() = std::move(target.address(order));
  return call.ask_in_time(request, false).map([](const auto& reply) {
    return json_response({{"ended", reply && reply->input_taken().ended()}});
  });
}

Outcome signal_session(Call& call, const Target& target) {
  int number = SIGINT;
  return read_body(call, {{"signal", config::parsed(number, config::count_up_to(NSIG - 1))}})
      .and_then([&] {
        pb::SendInput order;
        order.set_signal(number);
        return give_order(call, target, std::move(order));
      });
}

Outcome end_session(Call& call, const Target& target) {
  pb::SendInput order;
  order.set_hang_up(true);
  return give_order(call, target, std::move(order));
}

template <auto Choose, auto Act>
Outcome on(Call& call) {
  return Choose(call).and_then([&](const Target& target) { return Act(call, target); });
}

}  // namespace

std::vector<Route> process_routes() {
  const Parameter group{"group"};
  const Parameter index{"index", Type::number, 0, UINT32_MAX};
  const Parameter attempt{"attempt", Type::number, 1, UINT32_MAX};
  const Parameter out{"stdout_offset", Type::number, 0, INT64_MAX};
  const Parameter err{"stderr_offset", Type::number, 0, INT64_MAX};
  const Parameter follow{"follow", Type::flag};
  const Parameter base64{"base64", Type::flag};
  const Parameter skip_cuts{"skip_cuts", Type::flag};
  return {
      {"GET",
       "/jobs/{job}/logs",
       on<chosen_task, read_output>,
       {group, index, attempt, out, err, follow, base64, skip_cuts}},
      {"POST", "/jobs/{job}/input", on<chosen_task, send_input>, {attempt}, Route::Load::waits},
      {"POST", "/jobs/{job}/exec", start_session, {group, index}},
      {"GET",
       "/sessions/{session}/output",
       on<chosen_session, read_output>,
       {out, err, follow, base64, skip_cuts}},
      {"POST", "/sessions/{session}/input", on<chosen_session, send_input>, {}, Route::Load::waits},
      {"POST", "/sessions/{session}/signal", on<chosen_session, signal_session>},
      {"DELETE", "/sessions/{session}", on<chosen_session, end_session>},
  };
}

}  // namespace berth::http
