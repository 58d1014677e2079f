#include "host/session_requests.hpp"

#include "core/model/step.hpp"
#include "native/sys/fields.hpp"

namespace berth::host {
namespace {

native::InputSpec terminal_of(const pb::Window& window) {
  return {native::InputSpec::Kind::terminal, static_cast<std::uint16_t>(window.rows()),
          static_cast<std::uint16_t>(window.columns())};
}

native::SessionRequest session_request_of(const pb::Exec& exec) {
  return {.session = exec.session(),
          .command = {exec.command().begin(), exec.command().end()},
          .environment = {exec.environment().begin(), exec.environment().end()},
          .input = exec.has_console() ? to_native(exec.console()) : native::InputSpec()};
}

native::SessionRequest session_request_of(const pb::SendInput& input) {
  return {.session = input.session(),
          .input = terminal_of(input.window()),
          .offset = static_cast<std::int64_t>(input.offset()),
          .bytes = input.bytes(),
          .close = input.close(),
          .signal = input.signal(),
          .hang_up = input.hang_up()};
}

}  // namespace

native::InputSpec to_native(const pb::Console& console) {
  return console.has_terminal() ? terminal_of(console.terminal())
                                : native::InputSpec{native::InputSpec::Kind::pipe};
}

std::string format_request_line(std::int64_t id, const pb::Envelope& request) {
  native::SessionRequest converted = request.has_exec() ? session_request_of(request.exec())
                                                        : session_request_of(request.send_input());
  converted.id = id;
  return "talk " + native::escape(native::format(converted)) + '\n';
}

std::optional<std::pair<std::int64_t, pb::Envelope>> parse_answer_line(std::string_view line) {
  const auto words = native::split(line, ' ');
  const auto id = words.size() < 2 ? std::nullopt : native::to_number(words[1]);
  if (!id) return std::nullopt;
  if (words[0] == "taken" || words[0] == "unread") {
    pb::Envelope answer = input_taken(words[0] == "unread");
    if (words.size() > 2) {
      answer.mutable_input_taken()->set_received(
          static_cast<std::uint64_t>(native::to_number(words[2]).value_or(0)));
    }
    return std::pair(*id, std::move(answer));
  }
  if (words[0] != "refused" || words.size() < 3) return std::nullopt;
  return std::pair(*id, core::failure(pb::Failure::INVALID, {words[2].begin(), line.end()}));
}

pb::Envelope input_taken(bool ended) {
  pb::Envelope answer;
  answer.mutable_input_taken()->set_ended(ended);
  return answer;
}

}  // namespace berth::host
