// The job of the chaos test. It keeps its own record, so that the check does not rest on Berth's.
//
//   job FOLDER REQUEST SHARE MILLISECONDS EXIT_CODE DEVICE...
//
// Each start makes a new file in FOLDER, with these lines:
//
//   start TIME CONTAINER REQUEST NETWORK_NAMESPACE SHARE OWN_DEVICE_PATH...
//   peers TIME PEER_DEVICE_PATH...
//   tried FROM TO PATH_THAT_OPENED...
//   exit TIME EXIT_CODE

#include <fmt/format.h>
#include <sys/stat.h>

#include <algorithm>
#include <cstdlib>
#include <span>

#include "native/sys/process.hpp"

namespace {

using berth::native::wall_clock_ms;

constexpr useconds_t kPauseMicroseconds = 20'000;
/// Above the codes that the driver asks for.
constexpr int kBroken = 120;

std::string variable(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

std::string words_of(const char* list) {
  std::string words = variable(list);
  std::ranges::replace(words, ',', ' ');
  return words;
}

/// A stand-in has no driver, so ENXIO means that the rules let the open through.
bool opens(const std::string& path) {
  return berth::native::open_file(path, O_RDWR).has_value() || errno == ENXIO;
}

}  // namespace

int main(int argc, char** argv) {
  const std::vector<std::string> words(argv + 1, argv + argc);
  struct stat network {};
  if (words.size() < 5 || ::stat("/proc/self/ns/net", &network) != 0) return kBroken;
  const auto container = fmt::format("{}.0.{}.{}", variable("BERTH_JOB_ID"),
                                     variable("BERTH_TASK_INDEX"), variable("BERTH_ATTEMPT"));
  std::string path = fmt::format("{}/{}-XXXXXX", words[0], container);
  const berth::Fd record(::mkstemp(path.data()));
  const auto note = [&](const std::string& line) {
    if (!berth::native::write_all(record.get(), line + '\n')) std::_Exit(kBroken);
  };

  const auto began = wall_clock_ms();
  // In one write, so that a kill cannot come between the two lines.
  note(fmt::format("start {0} {1} {2} {3} {4} {5}\npeers {0} {6}", began, container, words[1],
                   network.st_ino, words[2], words_of("BERTH_DEVICE_PATHS"),
                   words_of("BERTH_PEER_DEVICE_PATHS")));
  // The tasks of a gang end at different times, so that some keep the devices of others.
  const auto length = std::stol(words[3]) / (1 + std::stol(variable("BERTH_TASK_INDEX")));
  do {
    const auto from = wall_clock_ms();
    std::string opened;
    for (const auto& device : std::span(words).subspan(5)) {
      if (opens(device)) opened += ' ' + device;
    }
    note(fmt::format("tried {} {}{}", from, wall_clock_ms(), opened));
    ::usleep(kPauseMicroseconds);
  } while (wall_clock_ms() - began < length);
  note(fmt::format("exit {} {}", wall_clock_ms(), words[4]));
  return std::stoi(words[4]);
}
