// Reads output by byte offset, so a restart of a daemon loses and repeats none.

#include <algorithm>
#include <functional>

#include "client/api/session.hpp"

namespace berth {
namespace {

using Kind = OutputEnd::Kind;

Result<pb::ContainerRef> find_task(client::Protocol& wire, JobId job, const LogRequest& request) {
  return converted(wire.show(job, 0).and_then([&](const pb::JobView& view) {
    return client::find_task(view, request.group, request.task);
  }),
                   std::identity());
}

/// A task that is given by its index in the first group needs no looking up.
Result<pb::ContainerRef> guess_task(client::Protocol& wire, JobId job, const LogRequest& request) {
  if (!request.task || !request.group.empty()) return find_task(wire, job, request);
  pb::ContainerRef task;
  task.set_job(job);
  task.set_index(*request.task);
  return task;
}

}  // namespace

Result<OutputEnd> read_output(client::Protocol& wire, pb::ReadOutput& request,
                              const OutputTaker& take) {
  request.set_skip_cuts(true);
  std::uint64_t skipped = 0;
  while (true) {
    const auto output = wire.read_output(request);
    if (!output) return to_error(output.error());
    if (output->no_such_attempt()) return OutputEnd{Kind::no_such_attempt};
    const std::string& out = output->stdout_bytes();
    const std::string& err = output->stderr_bytes();
    skipped += output->stdout_skipped() + output->stderr_skipped();
    request.set_stdout_offset(request.stdout_offset() + output->stdout_skipped() + out.size());
    request.set_stderr_offset(request.stderr_offset() + output->stderr_skipped() + err.size());
    const bool wants_more = (out.empty() && err.empty()) || take(out, err);
    if (wants_more && !output->ended() && (request.follow() || output->more())) continue;
    if (wants_more && skipped > 0) {
      return Error{Error::Code::output_gone, "the output is incomplete: its node did not keep " +
                                                 std::to_string(skipped) +
                                                 " bytes of it; --output FILE keeps all"};
    }
    if (!wants_more || !output->ended()) return OutputEnd{Kind::as_far_as_wanted};
    if (output->has_exit_code()) return OutputEnd{Kind::its_end, output->exit_code()};
    return OutputEnd{Kind::its_end};
  }
}

Result<> read_logs(client::Protocol& wire, JobId job, const LogRequest& request,
                   const OutputTaker& take) {
  const auto task = guess_task(wire, job, request);
  if (!task) return task.error();
  pb::ReadOutput next;
  next.set_follow(request.follow);
  next.set_attached(request.attached);
  auto& container = *next.mutable_container() = *task;
  const std::uint32_t first = std::max(1U, request.attempt);
  // An attempt's output may be lost with its node. That is an error only for the last one.
  std::optional<Error> loss;
  for (container.set_attempt(first);; container.set_attempt(container.attempt() + 1)) {
    pb::ReadOutput from_start = next;
    const auto end = read_output(wire, from_start, take);
    if (!end && end.error().code != Error::Code::output_gone) return end.error();
    if (end && end->kind == Kind::no_such_attempt) break;
    loss = end ? std::nullopt : std::optional(end.error());
    if (request.after_attempt) request.after_attempt(container.attempt(), loss);
    if (request.attempt != 0 || (end && end->kind == Kind::as_far_as_wanted))
      return loss ? Result<>(*loss) : Result<>();
  }
  if (container.attempt() == first) {
    if (const auto known = find_task(wire, job, request); !known) return known.error();
  }
  return loss ? Result<>(*loss) : Result<>();
}

}  // namespace berth
