#include <bpf/bpf.h>

#include <algorithm>
#include <array>
#include <map>
#include <vector>

#include "native/cgroup/device_filter.hpp"
#include "native/sys/files.hpp"

namespace berth::native {
namespace {

constexpr const char* kProgramName = "berth_devices";
constexpr std::size_t kMaxCachedPrograms = 256;
/// The kernel's limit on programs of one type on one cgroup.
constexpr std::uint32_t kMaxAttached = 64;

class Assembler {
 public:
  Assembler() {
    load(kType, offsetof(bpf_cgroup_dev_ctx, access_type));
    load(kMajor, offsetof(bpf_cgroup_dev_ctx, major));
    load(kMinor, offsetof(bpf_cgroup_dev_ctx, minor));
    // Making a device file is harmless, and container runtimes need it; opening is what counts.
    emit(BPF_ALU | BPF_MOV | BPF_X, kAccess, kType, 0, 0);
    emit(BPF_ALU | BPF_RSH | BPF_K, kAccess, 0, 0, 16);
    skip_unless(kAccess, BPF_DEVCG_ACC_MKNOD, 2);
    answer(true);
    emit(BPF_ALU | BPF_AND | BPF_K, kType, 0, 0, 0xffff);
  }

  void match(const DeviceNumber& number, bool allow) {
    skip_unless(kType, number.block ? BPF_DEVCG_DEV_BLOCK : BPF_DEVCG_DEV_CHAR, 4);
    skip_unless(kMajor, number.major_number, 3);
    skip_unless(kMinor, number.minor_number, 2);
    answer(allow);
  }

  void deny_major(std::uint32_t major_number) {
    skip_unless(kType, BPF_DEVCG_DEV_CHAR, 3);
    skip_unless(kMajor, major_number, 2);
    answer(false);
  }

  std::vector<bpf_insn> finish() && {
    answer(true);
    return std::move(code_);
  }

 private:
  static constexpr std::uint8_t kType = BPF_REG_2;
  static constexpr std::uint8_t kMajor = BPF_REG_3;
  static constexpr std::uint8_t kMinor = BPF_REG_4;
  static constexpr std::uint8_t kAccess = BPF_REG_5;

  void emit(std::uint8_t code, std::uint8_t to, std::uint8_t from, std::int16_t offset,
            std::uint32_t value) {
    code_.push_back({code, to, from, offset, static_cast<std::int32_t>(value)});
  }
  void load(std::uint8_t to, std::int16_t offset) {
    emit(BPF_LDX | BPF_MEM | BPF_W, to, BPF_REG_1, offset, 0);
  }
  void skip_unless(std::uint8_t tested, std::uint32_t value, std::int16_t instructions) {
    emit(BPF_JMP | BPF_JNE | BPF_K, tested, 0, instructions, value);
  }
  void answer(bool allow) {
    emit(BPF_ALU64 | BPF_MOV | BPF_K, BPF_REG_0, 0, 0, allow ? 1 : 0);
    emit(BPF_JMP | BPF_EXIT, 0, 0, 0, 0);
  }

  std::vector<bpf_insn> code_;
};

struct Program {
  Fd fd;
  std::string name;
  /// The kernel's hash of the instructions. It differs between kernels, so it is never stored.
  std::array<unsigned char, BPF_TAG_SIZE> tag{};
};

Expected<Program> inspect(int fd) {
  Program program{Fd(fd)};
  bpf_prog_info info{};
  std::uint32_t size = sizeof info;
  if (fd < 0 || ::bpf_obj_get_info_by_fd(fd, &info, &size) != 0) {
    return cannot("load or read", "a BPF device program");
  }
  program.name = info.name;
  std::ranges::copy(info.tag, program.tag.begin());
  return program;
}

Expected<Program> load_program(const DeviceRules& rules) {
  Assembler assembler;
  for (const auto& number : rules.allowed) assembler.match(number, true);
  for (const auto& number : rules.denied) assembler.match(number, false);
  for (const auto major_number : rules.denied_majors) assembler.deny_major(major_number);
  const auto code = std::move(assembler).finish();
  return inspect(::bpf_prog_load(BPF_PROG_TYPE_CGROUP_DEVICE, kProgramName, "", code.data(),
                                 code.size(), nullptr));
}

struct Attached {
  std::vector<Program> programs;
  std::uint32_t flags = 0;
};

Expected<Attached> attached_to(const Fd& cgroup) {
  Attached attached;
  std::array<std::uint32_t, kMaxAttached> ids{};
  std::uint32_t count = ids.size();
  if (::bpf_prog_query(cgroup.get(), BPF_CGROUP_DEVICE, 0, &attached.flags, ids.data(), &count) !=
      0) {
    return cannot("list", "a cgroup's device programs");
  }
  for (std::uint32_t i = 0; i < count; ++i) {
    auto program = inspect(::bpf_prog_get_fd_by_id(ids.at(i)));
    if (!program) return tl::unexpected(program.error());
    attached.programs.push_back(std::move(*program));
  }
  return attached;
}

std::string describe_fault(const std::vector<Program>& attached, const Program& wanted) {
  if (attached.empty()) return "its filter was missing";
  if (std::ranges::count(attached, wanted.tag, &Program::tag) == 0)
    return "its filter was replaced";
  return attached.size() > 1 ? "another filter was added" : "";
}

/// Uses plain attachments, not links: a link would vanish with this process and open every device.
class BpfFilter final : public DeviceFilter {
 public:
  Expected<std::string> enforce(const std::string& cgroup, const DeviceRules& rules) override {
    const auto wanted = program_for(rules);
    if (!wanted) return tl::unexpected(wanted.error());
    const auto folder = open_file(cgroup, O_RDONLY | O_DIRECTORY);
    if (!folder) return tl::unexpected(folder.error());
    auto attached = attached_to(*folder);
    if (!attached) return tl::unexpected(attached.error());

    auto& others = attached->programs;
    std::string fault = describe_fault(others, **wanted);
    if (const auto ours = std::ranges::find(others, (*wanted)->tag, &Program::tag);
        ours != others.end()) {
      others.erase(ours);
    } else if (auto replaced = attach(*folder, **wanted, *attached); !replaced) {
      return tl::unexpected(replaced.error());
    }
    // Every attached program must allow a device, so a stray one could shut out the owner.
    for (const auto& other : others) {
      if (::bpf_prog_detach2(other.fd.get(), folder->get(), BPF_CGROUP_DEVICE) != 0) {
        return cannot("detach the device program", other.name);
      }
    }
    return fault;
  }

  Expected<std::string> compare(const std::string& cgroup, const DeviceRules& rules) override {
    return program_for(rules).and_then([&](const Program* wanted) {
      return open_file(cgroup, O_RDONLY | O_DIRECTORY)
          .and_then(attached_to)
          .map(
              [&](const Attached& attached) { return describe_fault(attached.programs, *wanted); });
    });
  }

  Expected<const Program*> program_for(const DeviceRules& rules) {
    if (const auto cached = programs_.find(rules); cached != programs_.end())
      return &cached->second;
    if (programs_.size() >= kMaxCachedPrograms) programs_.clear();
    return load_program(rules).map([&](Program program) -> const Program* {
      return &programs_.emplace(rules, std::move(program)).first->second;
    });
  }

 private:
  /// Swaps `program` for one of the attached ones in a single step, and drops that from the list.
  static Expected<> attach(const Fd& cgroup, const Program& program, Attached& attached) {
    struct bpf_prog_attach_opts options {};
    options.sz = sizeof options;
    options.flags = attached.programs.empty() ? BPF_F_ALLOW_MULTI : attached.flags;
    // Without ALLOW_MULTI there is room for one program, and attaching replaces it.
    if (!attached.programs.empty() && (attached.flags & BPF_F_ALLOW_MULTI) != 0) {
      options.flags |= BPF_F_REPLACE;
      options.replace_prog_fd = attached.programs.back().fd.get();
    }
    if (::bpf_prog_attach_opts(program.fd.get(), cgroup.get(), BPF_CGROUP_DEVICE, &options) != 0) {
      return cannot("attach", "the device program");
    }
    if (!attached.programs.empty()) attached.programs.pop_back();
    return {};
  }

  std::map<DeviceRules, Program> programs_;
};

}  // namespace

Expected<std::unique_ptr<DeviceFilter>> make_bpf_filter() {
  auto filter = std::make_unique<BpfFilter>();
  if (const auto probe = filter->program_for({}); !probe) return tl::unexpected(probe.error());
  return filter;
}

}  // namespace berth::native
