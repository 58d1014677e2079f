#include "actors/node/messages.hpp"
#include "native/container/task_files.hpp"

namespace berth::actors {
namespace {

constexpr std::size_t kPageBytes = kMiB;
constexpr int kPagePieces = 4096;
/// This many listings are cached, so that a few users can fetch at once without each page listing a
/// whole tree again.
constexpr std::size_t kListingsKept = 4;

using Listing = std::vector<native::TaskFile>;

pb::Envelope no_pieces() {
  pb::Envelope answer;
  answer.mutable_files();
  return answer;
}

class FilesActorImpl final : public FilesActor::base {
 public:
  FilesActorImpl(caf::actor_config& config, native::ContainerFolders containers,
                 std::string task_folders, NodeManager manager, Sweeper sweeper)
      : FilesActor::base(config),
        containers_(std::move(containers)),
        task_folders_(std::move(task_folders)),
        manager_(std::move(manager)),
        sweeper_(std::move(sweeper)) {}

  behavior_type make_behavior() override {
    return {[this](const core::ServeFiles& serve) {
      send(manager_, Answered{serve.connection, serve.request_id, answer(serve.request)});
    }};
  }

 private:
  pb::Envelope answer(const pb::ReadFiles& request) {
    const std::string name = to_string(core::id_of(request.container()));
    if (request.remove()) return remove(name);
    // The folder moves when its task is retired, which can happen at any time. The second try then
    // finds it.
    Expected<pb::Envelope> page = fail("");
    bool found = false;
    for (const auto& folder : {native::task_folder_in(task_folders_, name),
                               native::kept_folder_in(task_folders_, name)}) {
      if (!native::exists(folder)) continue;
      if (request.check_only()) return no_pieces();
      page = listing_of(folder, request).and_then([&](const Listing* files) {
        return read_page(folder, *files, request);
      });
      found = native::exists(folder);
      if (found) break;
    }
    if (!found) {
      return core::failure(pb::Failure::OUTPUT_GONE,
                           "the files have been removed from their node, on request or under its "
                           "limits on what it keeps");
    }
    return page ? std::move(*page) : core::failure(pb::Failure::INTERNAL, page.error().message);
  }

  pb::Envelope remove(const std::string& name) {
    // The scheduler takes an attempt that it has given up for ended, but that may still run here.
    if (const auto container = containers_.read(name);
        container.locked || (container.manifest && !container.exit))
      return core::failure(pb::Failure::UNAVAILABLE, "the attempt has yet to end on its node");
    if (const auto removed = native::discard_ended(task_folders_, name); !removed)
      return core::failure(pb::Failure::INTERNAL, removed.error().message);
    send(sweeper_, FilesRemoved{name});
    return no_pieces();
  }

  Expected<const Listing*> listing_of(const std::string& folder, const pb::ReadFiles& request) {
    const auto is_its = [&](const auto& entry) { return entry.first == folder; };
    if (request.position() == 0 && request.offset() == 0 && request.path().empty())
      std::erase_if(listings_, is_its);
    if (const auto known = std::ranges::find_if(listings_, is_its); known != listings_.end())
      return &known->second;
    return native::list_results(folder).map([&](Listing files) -> const Listing* {
      if (listings_.size() == kListingsKept) listings_.pop_front();
      return &listings_.emplace_back(folder, std::move(files)).second;
    });
  }

  static Expected<pb::FilePiece> read_piece(const std::string& folder, const native::TaskFile& file,
                                            std::uint64_t offset, bool list_only) {
    if (!file.problem.empty()) return tl::unexpected(file.problem);
    const auto size = static_cast<std::uint64_t>(file.size);
    pb::FilePiece piece;
    piece.set_path(file.path);
    piece.set_size(size);
    piece.set_mode(file.mode);
    piece.set_modified_at(file.modified_ms);
    piece.set_link(file.link);
    piece.set_offset(offset);
    if (list_only || offset >= size) return piece;
    const auto wanted = std::min<std::uint64_t>(size - offset, kPageBytes);
    auto bytes = native::read_result(folder, file, offset, wanted);
    if (!bytes) return tl::unexpected(bytes.error());
    if (bytes->size() < wanted) return fail("{} has changed on the node", file.path);
    piece.set_bytes(std::move(*bytes));
    return piece;
  }

  static Expected<pb::Envelope> read_page(const std::string& folder, const Listing& files,
                                          const pb::ReadFiles& request) {
    std::uint64_t position = request.position();
    std::uint64_t end = files.size();
    if (!request.path().empty()) {
      const auto file =
          std::ranges::lower_bound(files, request.path(), {}, &native::TaskFile::path);
      if (file == files.end() || file->path != request.path())
        return core::failure(pb::Failure::NOT_FOUND, "the task has left no such file");
      position = static_cast<std::uint64_t>(file - files.begin());
      end = position + 1;
    }
    pb::Envelope answer;
    pb::Files& page = *answer.mutable_files();
    std::uint64_t offset = request.offset();
    std::size_t used = 0;
    while (position < end && used < kPageBytes && page.pieces_size() < kPagePieces) {
      const native::TaskFile& file = files[position];
      auto piece = read_piece(folder, file, offset, request.list_only());
      if (!piece && !request.path().empty()) return tl::unexpected(piece.error());
      // A piece without a path says what had to be left out.
      pb::FilePiece& added = *page.add_pieces();
      piece ? added.Swap(&*piece) : added.set_bytes(piece.error().message);
      if (!piece) added.set_offset(offset);
      used += added.ByteSizeLong();
      offset += added.bytes().size();
      if (!piece || request.list_only() || offset >= added.size()) {
        ++position;
        offset = 0;
      }
    }
    page.set_more(position < end);
    page.set_next_position(position);
    page.set_next_offset(offset);
    return answer;
  }

  native::ContainerFolders containers_;
  std::string task_folders_;
  NodeManager manager_;
  Sweeper sweeper_;
  // Each has its folder, and the oldest is first.
  std::deque<std::pair<std::string, Listing>> listings_;
};

}  // namespace

FilesActor spawn_files_actor(caf::actor_system& system, host::Machine& machine, NodeManager manager,
                             Sweeper sweeper) {
  return vital(system.spawn<FilesActorImpl, caf::detached>(machine.folders(),
                                                           machine.stager().task_folders().path(),
                                                           std::move(manager), std::move(sweeper)));
}

}  // namespace berth::actors
