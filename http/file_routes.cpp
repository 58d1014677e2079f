// The routes for the files that tasks have left.

#include <charconv>

#include "http/api.hpp"

namespace berth::http {
namespace {

using Type = Parameter::Type;

/// JSON holds only UTF-8. Any other name gets `\xNN` for each backslash and each byte past ASCII.
std::string listed_name(const std::string& name) {
  const auto dump = [&](auto handler) { return Json(name).dump(-1, ' ', false, handler); };
  if (dump(Json::error_handler_t::ignore) == dump(Json::error_handler_t::replace)) return name;
  std::string listed;
  for (const char c : name) {
    const auto byte = static_cast<unsigned char>(c);
    listed += byte >= 0x80 || c == '\\' ? fmt::format("\\x{:02x}", byte) : std::string(1, c);
  }
  return listed;
}

/// Undoes `listed_name`.
std::string real_name(const std::string& listed) {
  constexpr std::size_t kEscapeSize = 4;
  std::string name;
  for (std::string_view rest = listed; !rest.empty();) {
    auto byte = static_cast<unsigned char>(rest.front());
    const bool is_escape = rest.starts_with("\\x") && rest.size() >= kEscapeSize;
    if (is_escape) std::from_chars(rest.data() + 2, rest.data() + kEscapeSize, byte, 16);
    name += static_cast<char>(byte);
    rest.remove_prefix(is_escape ? kEscapeSize : 1);
  }
  return listed_name(name) == listed ? name : listed;
}

/// Builds the request for the files of the attempt that the call names, or else of the task's
/// newest attempt that has left files.
client::Result<pb::ReadFiles> request_for(Call& call) {
  const auto job = call.scheduler.show(call.job, 0);
  if (!job) return tl::unexpected(job.error());
  auto attempt = client::find_task(*job, call.text("group"), call.index());
  if (!attempt) return tl::unexpected(attempt.error());
  return call.scheduler.show_task(*job, *attempt).map([&](const pb::Task& task) {
    const std::uint32_t newest = std::max(1U, client::attempt_with_files(task));
    attempt->set_attempt(static_cast<std::uint32_t>(call.number("attempt", newest)));
    pb::ReadFiles request;
    *request.mutable_container() = *attempt;
    return request;
  });
}

Outcome list_files(Call& call) {
  auto request = request_for(call);
  if (!request) return tl::unexpected(request.error());
  request->set_list_only(true);
  request->set_position(call.number("position"));
  return call.scheduler.read_files(*request).map([&](const pb::Files& page) {
    Json json{{"attempt", request->container().attempt()},
              {"files", Json::array()},
              {"unreadable", Json::array()},
              {"next_position", views::value_or_null(page.more(), page.next_position())}};
    for (const auto& file : page.pieces()) {
      if (file.path().empty()) {
        json["unreadable"].push_back(file.bytes());
        continue;
      }
      json["files"].push_back({{"path", listed_name(file.path())},
                               {"size", file.size()},
                               {"executable", (file.mode() & 0100U) != 0 && file.link().empty()},
                               {"link", views::text_or_null(file.link())},
                               {"modified_at", views::time_json(file.modified_at())}});
    }
    return json_response(json);
  });
}

Outcome read_file(Call& call) {
  if (call.text("path").empty()) return invalid("path: say which file, as the listing names it");
  auto request = request_for(call);
  if (!request) return tl::unexpected(request.error());
  request->set_path(call.text("path"));
  request->set_list_only(true);
  auto listed = call.scheduler.read_files(*request);
  if (const std::string real = real_name(request->path()); !listed && real != request->path()) {
    request->set_path(real);
    listed = call.scheduler.read_files(*request);
  }
  if (!listed) return tl::unexpected(listed.error());
  if (listed->pieces().empty())
    return tl::unexpected(client::Error{pb::Failure::NOT_FOUND, "the task has left no such file"});
  if (!listed->pieces(0).link().empty())
    return invalid("it is a symbolic link; the listing says where it leads");

  request->set_list_only(false);
  // Whatever the file holds, a browser must not take it for a page of this site.
  return Response{
      .content_type = "application/octet-stream",
      .headers = {{"Content-Disposition", "attachment"}},
      .length = listed->pieces(0).size(),
      .read_piece = [&scheduler = call.scheduler, next = *request](std::uint64_t offset) mutable {
        next.set_offset(offset);
        auto page = scheduler.read_files(next);
        return page && !page->pieces().empty()
                   ? std::move(*page->mutable_pieces(0)->mutable_bytes())
                   : std::string();
      }};
}

Outcome remove_files(Call& call) {
  auto request = request_for(call);
  if (!request) return tl::unexpected(request.error());
  request->set_remove(true);
  return call.scheduler.read_files(*request).map([&](const pb::Files&) {
    return json_response({{"attempt", request->container().attempt()}});
  });
}

}  // namespace

std::vector<Route> file_routes() {
  const Parameter group{"group"};
  const Parameter index{"index", Type::number, 0, UINT32_MAX};
  const Parameter attempt{"attempt", Type::number, 1, UINT32_MAX};
  return {
      {"GET", "/jobs/{job}/files", list_files, {group, index, attempt, {"position", Type::number}}},
      {"DELETE", "/jobs/{job}/files", remove_files, {group, index, attempt}},
      {"GET", "/jobs/{job}/file", read_file, {group, index, attempt, {"path"}}, Route::Load::waits},
  };
}

}  // namespace berth::http
