// A job for the tests. It tries devices from the inside, so that the kernel is the witness.
//
//   probe open PATH...            prints the name of each device that opens
//   probe race OWN FOREIGN STOP   tries both until the file STOP exists, and counts wrong answers
//   probe hog MIB                 touches that much memory

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <string>
#include <vector>

namespace {

/// A stand-in has no driver, so ENXIO means that the rules let the open through. Any answer but
/// that and EPERM means that the test is broken.
bool opens(const std::string& path) {
  const int fd = ::open(path.c_str(), O_RDWR | O_NOCTTY | O_CLOEXEC);
  if (fd >= 0) return ::close(fd) == 0;
  if (errno == ENXIO || errno == EPERM) return errno == ENXIO;
  std::perror(path.c_str());
  std::_Exit(EXIT_FAILURE);
}

void race(const std::string& own, const std::string& foreign, const std::string& stop) {
  std::puts("racing");
  std::fflush(stdout);
  long wrong = 0;
  while (::access(stop.c_str(), F_OK) != 0)
    wrong += (opens(own) ? 0 : 1) + (!foreign.empty() && opens(foreign) ? 1 : 0);
  std::printf("%ld wrong\n", wrong);
}

}  // namespace

int main(int argc, char** argv) {
  const std::vector<std::string> words(argv + 1, argv + argc);
  if (words.size() == 4 && words[0] == "race") {
    race(words[1], words[2], words[3]);
  } else if (words.size() == 2 && words[0] == "hog") {
    const std::vector<char> memory(std::strtoul(words[1].c_str(), nullptr, 10) << 20U, 'x');
    std::fwrite(&memory.back(), 1, 1, stdout);
  } else {
    for (std::size_t i = 1; i < words.size(); ++i) {
      if (opens(words[i])) std::puts(words[i].substr(words[i].rfind('/') + 1).c_str());
    }
  }
}
