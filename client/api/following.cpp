// The objects that follow a job: its stream of events, and the pool, which reads its tasks' results
// from one.

#include <algorithm>
#include <deque>

#include "client/api/messages.hpp"
#include "client/api/session.hpp"

namespace berth {

// ---- EventStream ----

struct EventStream::Reader {
  Session session;
  pb::JobSpec spec;
  pb::Envelope request;  ///< For the page after `unread`.
  std::uint64_t position = 0;
  std::deque<Event> unread;
  bool exhausted = false;
};

EventStream::EventStream(std::unique_ptr<Reader> reader) : reader_(std::move(reader)) {}
EventStream::EventStream(EventStream&&) noexcept = default;
EventStream& EventStream::operator=(EventStream&&) noexcept = default;
EventStream::~EventStream() = default;

Result<EventStream> EventStream::open(Session& session, JobId job, std::uint64_t after,
                                      bool follow) {
  auto view = session.wire().show(job, 0);
  if (!view) return to_error(view.error());
  pb::Envelope request;
  request.mutable_read_events()->set_job(job);
  request.mutable_read_events()->set_after(after);
  request.mutable_read_events()->set_follow(follow);
  return EventStream(std::make_unique<EventStream::Reader>(EventStream::Reader{
      session.another(), std::move(*view->mutable_spec()), std::move(request), after}));
}

Result<std::optional<Event>> EventStream::next(Timeout timeout) {
  Reader& reader = *reader_;
  pb::ReadEvents& request = *reader.request.mutable_read_events();
  for (const Deadline deadline(timeout); reader.unread.empty();) {
    if (reader.exhausted) return std::optional<Event>();
    const auto reply = reader.session.await(reader.request, deadline.left());
    if (!reply) return reply.error();
    const pb::EventList& page = reply->event_list();
    for (const auto& event : page.events()) reader.unread.push_back(to_event(event, reader.spec));
    request.set_after(page.next());
    reader.exhausted = page.ended() || (!request.follow() && !page.more());
  }
  std::optional<Event> event = std::move(reader.unread.front());
  reader.unread.pop_front();
  reader.position = event->sequence;
  return event;
}

std::uint64_t EventStream::position() const {
  return reader_->position;
}

// ---- Pool ----

class Pool::Tracker {
 public:
  Tracker(Session session, Submitted job, EventStream events, std::uint32_t fed)
      : session_(std::move(session)), job_(std::move(job)), events_(std::move(events)), fed_(fed) {}
  Tracker(const Tracker&) = delete;
  Tracker& operator=(const Tracker&) = delete;
  ~Tracker() {
    if (!closed_) static_cast<void>(close(Milliseconds(0)));
  }

  [[nodiscard]] const Submitted& job() const { return job_; }

  Result<std::uint32_t> feed(const std::vector<Command>& commands, const std::string& key) {
    pb::Feed request;
    request.set_job(job_.id);
    request.set_request_key(key);
    for (const Command& command : commands) {
      auto task = to_message(command);
      if (!task) return task.error();
      *request.add_tasks() = std::move(*task);
    }
    if (auto fits = check_size(request); !fits) return fits.error();
    return converted(session_.wire().feed(std::move(request)), [&](const pb::Fed& fed) {
      fed_ = std::max(fed_, fed.first_index() + static_cast<std::uint32_t>(commands.size()));
      return fed.first_index();
    });
  }

  Result<> close(Timeout timeout) {
    pb::Envelope request;
    request.mutable_feed()->set_job(job_.id);
    request.mutable_feed()->set_close(true);
    const auto reply = session_.await(request, timeout);
    closed_ = static_cast<bool>(reply);
    return reply ? Result<>() : Result<>(reply.error());
  }

  Result<TaskInfo> wait(std::uint32_t index, Timeout timeout) {
    if (index >= fed_) {
      return Error{Error::Code::not_found,
                   "job " + std::to_string(job_.id) + " has no task " + std::to_string(index)};
    }
    for (const Deadline deadline(timeout); !ended_.contains(index);) {
      if (auto read = read_event(deadline.left()); !read) return read.error();
    }
    return ended_.at(index);
  }

  Result<std::optional<TaskInfo>> next(Timeout timeout) {
    for (const Deadline deadline(timeout); unreported_.empty();) {
      if (ended_.size() >= fed_) return std::optional<TaskInfo>();
      if (auto read = read_event(deadline.left()); !read) return read.error();
    }
    std::optional<TaskInfo> task = ended_.at(unreported_.front());
    unreported_.pop_front();
    return task;
  }

 private:
  Result<> read_event(Timeout timeout) {
    const auto read = events_.next(timeout);
    if (!read) return read.error();
    const std::optional<Event>& event = *read;
    if (!event) return read_the_rest();
    if (event->kind == Event::Kind::task_ended) {
      note_end({event->group, event->index.value_or(0), event->attempt,
                event->state.value_or(State::lost), event->exit_code, event->reason, event->node});
    }
    return {};
  }

  /// Once the job has ended, this finds the tasks that never began, which had no events.
  Result<> read_the_rest() {
    const auto view = session_.wire().show(job_.id, fed_);
    if (!view) return to_error(view.error());
    for (const TaskInfo& task : to_info(*view).tasks) note_end(task);
    for (std::uint32_t index = 0; index < fed_; ++index)
      note_end({"main", index, 0, State::lost, {}, "the scheduler was restored without it"});
    return {};
  }

  void note_end(const TaskInfo& task) {
    const std::uint32_t index = task.index;
    fed_ = std::max(fed_, index + 1);  // Another process may feed it too.
    if (ended_.try_emplace(index, task).second) unreported_.push_back(index);
  }

  Session session_;
  Submitted job_;
  EventStream events_;
  std::uint32_t fed_;
  std::map<std::uint32_t, TaskInfo> ended_;
  std::deque<std::uint32_t> unreported_;
  bool closed_ = false;
};

Result<Pool> Pool::track(Session& session, Submitted pool) {
  const auto view = session.wire().show(pool.id, 0);
  if (!view) return to_error(view.error());
  if (!view->spec().has_pool())
    return Error{Error::Code::invalid, "job " + std::to_string(pool.id) + " is no pool"};
  auto stream = EventStream::open(session, pool.id, 0, true);
  if (!stream) return stream.error();
  return Pool(std::make_unique<Pool::Tracker>(session.another(), std::move(pool),
                                              std::move(*stream), to_info(*view).task_count));
}

Pool::Pool(std::unique_ptr<Tracker> tracker) : tracker_(std::move(tracker)) {}
Pool::Pool(Pool&&) noexcept = default;
Pool& Pool::operator=(Pool&&) noexcept = default;
Pool::~Pool() = default;

JobId Pool::id() const {
  return tracker_->job().id;
}

const std::vector<std::string>& Pool::notices() const {
  return tracker_->job().notices;
}

Result<std::uint32_t> Pool::feed(const std::vector<Command>& commands, const std::string& key) {
  return tracker_->feed(commands, key);
}

Result<TaskInfo> Pool::wait(std::uint32_t index, Timeout timeout) {
  return tracker_->wait(index, timeout);
}

Result<std::optional<TaskInfo>> Pool::next(Timeout timeout) {
  return tracker_->next(timeout);
}

Result<> Pool::close() {
  return tracker_->close(std::nullopt);
}

}  // namespace berth
