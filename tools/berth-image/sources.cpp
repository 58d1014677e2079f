// Where an image comes from, and how it gets into the cache. skopeo and umoci do the work.

#include <fmt/format.h>
#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <functional>

#include "native/sys/fields.hpp"
#include "native/sys/process.hpp"
#include "native/sys/spawn.hpp"
#include "tools/berth-image/task.hpp"

namespace berth::image {
namespace {

using native::join;

/// The job's own time limit is what ends a pull.
constexpr std::chrono::hours kNoLimit(24 * 20);
/// For a registry to say what a name stands for, where another answer could serve.
constexpr std::chrono::seconds kLookUpLimit(15);
constexpr std::string_view kRegistry = "docker://";
constexpr std::string_view kPodmanStore = "containers-storage:";
constexpr std::string_view kDockerStore = "docker-daemon:";
constexpr std::array<std::string_view, 4> kFileTransports{
    "docker-archive:", "oci-archive:", "oci:", "dir:"};
/// The variables of the job that also hold for its pull.
constexpr std::array kPullVariables{"HTTPS_PROXY",        "https_proxy", "HTTP_PROXY",
                                    "http_proxy",         "NO_PROXY",    "no_proxy",
                                    "REGISTRY_AUTH_FILE", "DOCKER_HOST"};
/// A link in the draft to a source's file, whose own path may hold what skopeo takes for syntax. An
/// image of Docker's is saved under this name.
constexpr const char* kSourceLink = "source";

struct Source {
  Words references;          ///< For skopeo. The first that works is taken.
  std::string version;       ///< Changes with the content.
  std::string file;          ///< What kSourceLink is to lead to.
  std::string docker_id;     ///< The image that Docker is to save as kSourceLink.
  bool in_registry = false;  ///< The version is then its digest.
};

/// The message in a tool's last line.
std::string complaint_in(const native::CommandOutput& ran) {
  const auto lines = native::split(ran.err, '\n');
  if (lines.empty()) return fmt::format("it exited with code {}", ran.exit_code);
  std::string_view line = lines.back();
  if (const auto at = line.find(" msg=\""); at != std::string_view::npos) {
    const Json message = Json::parse(line.substr(line.find('"', at)), nullptr, false);
    if (message.is_string()) return message;
  }
  const auto* word = std::ranges::find_if(line, [](unsigned char c) { return std::isalnum(c); });
  return {word, line.end()};
}

Expected<std::string> output_of(Words command, int lock = -1) {
  return native::run_command(std::move(command), kNoLimit, lock)
      .and_then([](native::CommandOutput ran) -> Expected<std::string> {
        if (ran.exit_code != 0) return native::fail(complaint_in(ran));
        return std::move(ran.out);
      });
}

/// As Docker does, this takes a registry on the loopback interface without TLS too.
bool is_on_loopback(std::string_view reference) {
  if (!reference.starts_with(kRegistry)) return false;
  reference.remove_prefix(kRegistry.size());
  const auto slash = reference.find('/');
  const auto host = reference.substr(0, std::min(slash, reference.find(':')));
  return slash != std::string_view::npos &&
         (host == "localhost" ||
          (host.starts_with("127.") && host.find_first_not_of("0123456789.") == host.npos));
}

/// The start of a command line that reads `reference`.
Words skopeo_for(const Task& task, const std::string& reference) {
  if (!reference.starts_with(kPodmanStore) || task.uid == 0) return {"skopeo"};
  // A rootless store is read in a user namespace. skopeo's own way there needs a setuid program.
  return {"unshare",
          "--map-root-user",
          "--mount",
          "env",
          "_CONTAINERS_USERNS_CONFIGURED=done",
          fmt::format("_CONTAINERS_ROOTLESS_UID={}", task.uid),
          fmt::format("_CONTAINERS_ROOTLESS_GID={}", task.gid),
          "skopeo"};
}

/// For what the tools keep, where the user has no home or no session on the node.
std::string spare_home(const Task& task) {
  return join(task.spec.cache, ".home");
}

std::string tools_home(const Task& task) {
  return task.home.empty() ? spare_home(task) : task.home;
}

/// So that skopeo finds the user's credentials, settings and store.
void set_tool_variables(const Task& task) {
  ::mkdir(spare_home(task).c_str(), 0700);
  ::setenv("HOME", tools_home(task).c_str(), 1);
  if (task.uid != 0) {
    const std::string session = fmt::format("/run/user/{}", task.uid);
    ::setenv("XDG_RUNTIME_DIR", (native::exists(session) ? session : spare_home(task)).c_str(), 1);
  }
  for (const char* name : kPullVariables) {
    if (const auto set = task.variables.find(name); set != task.variables.end())
      ::setenv(name, set->second.c_str(), 1);
  }
}

Words as_archive(const std::string& file) {
  return {"docker-archive:" + file, "oci-archive:" + file};
}

/// `place` is PATH or PATH:NAME. With no transport, what is at the path decides.
Expected<Source> file_source(std::string_view transport, const std::string& place) {
  const auto colon = native::exists(place) ? place.npos : place.find(':');
  Source source{.file = place.substr(0, colon)};
  const std::string link = kSourceLink + (colon == place.npos ? "" : place.substr(colon));
  struct stat info {};
  if (::stat(source.file.c_str(), &info) != 0) return native::cannot("read", source.file);
  const bool is_folder = S_ISDIR(info.st_mode);
  const std::string index =
      is_folder ? join(source.file, transport == "dir:" ? "manifest.json" : "index.json")
                : source.file;
  if (::access(index.c_str(), R_OK) != 0 || ::stat(index.c_str(), &info) != 0)
    return native::cannot("read", index);
  source.version = fmt::format("{} {} {}.{}", info.st_ino, info.st_size, info.st_ctim.tv_sec,
                               info.st_ctim.tv_nsec);
  if (!transport.empty()) {
    source.references = {std::string(transport) + link};
  } else if (is_folder) {
    source.references = {"oci:" + link};
  } else {
    source.references = as_archive(link);
  }
  return source;
}

/// Asks the store what the name stands for now. A slow store is waited for, since the registry may
/// have another image under the same name.
Expected<Source> current_source(const Task& task, const std::string& reference) {
  if (!reference.starts_with(kDockerStore)) {
    Words command = skopeo_for(task, reference);
    command.insert(command.end(), {"inspect", "--raw", reference});
    return output_of(std::move(command)).map([&](std::string manifest) {
      return Source{{reference}, std::move(manifest)};
    });
  }
  // Docker's own client reads its store. Before 1.14.2, skopeo speaks a version of the API that
  // Docker 25 refuses, and later ones have been outrun too.
  const std::string name = reference.substr(kDockerStore.size());
  return output_of({"docker", "image", "inspect", "--format={{.Id}}", "--", name})
      .map([](const std::string& id) {
        return Source{.references = as_archive(kSourceLink),
                      .version = id,
                      .docker_id = id.substr(0, id.find('\n'))};
      });
}

bool is_unreachable(std::string_view complaint) {
  return std::ranges::any_of(
      std::array{"pinging container registry", "toomanyrequests"},
      [&](const char* words) { return complaint.find(words) != complaint.npos; });
}

/// Asks the registry what the tag stands for now. With `may_fall_back`, its last answer to this
/// user on this node serves while it cannot be reached.
Expected<std::string> look_up_tag(const Task& task, const std::string& reference,
                                  bool may_fall_back) {
  report(task, {native::ImageStatus::Stage::note, "pulling " + task.spec.image});
  const std::string memo =
      join(task.spec.cache, fmt::format(".tag-{:016x}", native::stable_hash(reference)));
  std::string last = may_fall_back ? native::read_link(memo) : "";
  Words command{"skopeo", "inspect", "--raw", reference};
  if (is_on_loopback(reference)) command.emplace_back("--tls-verify=false");
  const auto ran = last.empty() ? native::run_command(std::move(command), kNoLimit)
                                : native::run_command(std::move(command), kLookUpLimit);
  if (!ran || ran->exit_code != 0) {
    const std::string complaint = ran ? complaint_in(*ran) : ran.error().message;
    if (!last.empty() && (!ran || is_unreachable(complaint))) return last;
    return native::fail(complaint);
  }
  return native::memory_file(ran->out)
      .and_then([](const Fd& manifest) {
        return output_of({"skopeo", "manifest-digest", "/dev/fd/3"}, manifest.get());
      })
      .map([&](std::string digest) {
        digest.resize(std::min(digest.size(), digest.find('\n')));
        const std::string draft = memo + '-' + native::random_hex(4);
        if (::symlink(digest.c_str(), draft.c_str()) == 0) ::rename(draft.c_str(), memo.c_str());
        return digest;
      });
}

/// The image is pulled by its digest, so that a tag which moves meanwhile changes nothing.
Expected<Source> registry_source(const Task& task, std::string reference, bool may_fall_back) {
  const auto at = reference.find('@');
  Expected<std::string> digest = at == reference.npos ? task.spec.digest : reference.substr(at + 1);
  if (digest->empty()) digest = look_up_tag(task, reference, may_fall_back);
  reference.resize(std::min(reference.size(), at));
  reference.resize(std::min(reference.size(), reference.find(':', reference.rfind('/'))));
  return digest.map([&](const std::string& found) {
    return Source{.references = {reference + '@' + found}, .version = found, .in_registry = true};
  });
}

/// Where the user's stores on this node might have the name.
Words stored_references(const Task& task, const std::string& name) {
  Words references;
  const std::string store = task.uid == 0 ? "/var/lib" : join(tools_home(task), ".local/share");
  if (native::exists(join(store, "containers/storage"))) {
    references = {fmt::format("{}localhost/{}", kPodmanStore, name),
                  std::string(kPodmanStore) + name};
  }
  if (task.variables.contains("DOCKER_HOST") || ::access("/var/run/docker.sock", W_OK) == 0)
    references.push_back(std::string(kDockerStore) + name);
  return references;
}

/// Nothing for a bare name.
std::optional<Expected<Source>> given_source(const Task& task) {
  const std::string& image = task.spec.image;
  if (image.starts_with('/')) return file_source("", image);
  for (const auto transport : kFileTransports) {
    if (image.starts_with(transport) && image.compare(transport.size(), 1, "/") == 0)
      return file_source(transport, image.substr(transport.size()));
  }
  if (image.starts_with(kRegistry)) return registry_source(task, image, false);
  if (image.starts_with(kPodmanStore) || image.starts_with(kDockerStore))
    return current_source(task, image);
  return std::nullopt;
}

/// Into the layout `pulled` in the draft, which is the current folder.
Expected<> pull(const Task& task, const Source& source, const std::string& draft, const Fd& lock) {
  if (!source.file.empty() && ::symlink(source.file.c_str(), kSourceLink) != 0)
    return native::cannot("link to", source.file);
  if (!source.docker_id.empty()) {
    // Docker as a snap can write to no file of ours but its standard output.
    const auto saved = output_of(
        {"sh", "-c", R"(exec docker image save -- "$0" >"$1")", source.docker_id, kSourceLink},
        lock.get());
    if (!saved) return tl::unexpected(saved.error());
  }
  Words complaints;
  for (const auto& reference : source.references) {
    Words command = skopeo_for(task, reference);
    // umoci takes only gzip, and the copy does not last.
    command.insert(command.end(), {"--tmpdir", draft, "copy", "--quiet", "--remove-signatures",
                                   "--dest-compress-format=gzip", "--dest-compress-level=1",
                                   reference, "oci:pulled:image"});
    if (is_on_loopback(reference)) command.emplace_back("--src-tls-verify=false");
    const auto copied = output_of(std::move(command), lock.get());
    if (copied) return {};
    complaints.push_back(copied.error().message);
  }
  if (complaints.size() == 1) return native::fail(complaints[0]);
  return native::fail(fmt::format("it reads as neither a Docker nor an OCI archive ({})",
                                  fmt::join(complaints, "; ")));
}

Expected<> unpack(const Fd& lock) {
  ::unlink(kSourceLink);
  if (::mkdir("entry", 0700) != 0) return native::cannot("create", "a folder in the cache");
  return output_of({"umoci", "raw", "unpack", "--rootless", "--image", "pulled:image",
                    join("entry", kRootFolder)},
                   lock.get())
      .and_then([](const std::string&) {
        return output_of({"skopeo", "inspect", "--config", "--raw", "oci:pulled:image"});
      })
      .and_then([](const std::string& config) {
        return native::replace_file(AT_FDCWD, join("entry", kConfigFile), config, native::Sync::no);
      });
}

Expected<native::CachedImage> fetch(const Task& task, const Source& source) {
  const std::string& image = task.spec.image;
  const auto note = [&](std::string_view verb) {
    report(task, {native::ImageStatus::Stage::note, fmt::format("{} {}", verb, image)});
  };
  if (source.in_registry) report(task, {.digest = source.version});
  const auto fill = [&](const std::string& draft, const Fd& lock) -> Expected<> {
    if (::chdir(draft.c_str()) != 0) return native::cannot("enter", draft);
    auto filled = pull(task, source, draft, lock).and_then([&] {
      note("unpacking");
      return unpack(lock);
    });
    // The draft is removed next, and another source may be tried then.
    if (::chdir("/") != 0) return native::cannot("enter", "/");
    return filled;
  };
  // Two hashes, so that no content can be made to pass for that of another name.
  const auto name = fmt::format("{:016x}-{:016x}", native::stable_hash(image),
                                native::stable_hash(source.version));
  return native::use_cached_image(
      task.spec.cache, name, [&] { note("pulling"); }, fill);
}

/// The stores go first, but one that cannot give what it lists does not stand in the registry's
/// way.
Expected<native::CachedImage> fetch_by_name(const Task& task) {
  const std::string& name = task.spec.image;
  std::string trouble;
  // With a digest, another task of the job has it from the registry.
  for (const auto& reference : task.spec.digest.empty() ? stored_references(task, name) : Words()) {
    const auto source = current_source(task, reference);
    if (!source) continue;
    auto image = fetch(task, *source);
    if (image) return image;
    trouble = fmt::format("{} cannot be read: {}", reference, image.error().message);
  }
  // That is how podman names what was built on the spot.
  if (name.starts_with("localhost/") && task.spec.digest.empty()) {
    return native::fail(
        trouble.empty() ? "it is in neither a podman nor a docker store of " + task.user : trouble);
  }
  auto image = registry_source(task, std::string(kRegistry) + name, true)
                   .and_then(std::bind_front(fetch, std::cref(task)));
  if (trouble.empty()) return image;
  if (image) fmt::print(stderr, "berth: the image comes from its registry, since {}\n", trouble);
  return std::move(image).map_error(prefixed(trouble + "; and from its registry: "));
}

}  // namespace

Expected<native::CachedImage> obtain_image(const Task& task) {
  set_tool_variables(task);
  const auto source = given_source(task);
  return (source ? source->and_then(std::bind_front(fetch, std::cref(task))) : fetch_by_name(task))
      .map_error(prefixed(fmt::format("cannot get the image {}: ", task.spec.image)));
}

}  // namespace berth::image
