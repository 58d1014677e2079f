#include "config/yaml_file.hpp"

#include <yaml-cpp/eventhandler.h>

#include <algorithm>
#include <cstring>
#include <fstream>
#include <set>
#include <sstream>

#include "base/amounts.hpp"
#include "base/text.hpp"
#include "core/spec/job_spec.hpp"

namespace berth::config {
namespace {

constexpr std::size_t kMaxFileBytes = kMiB;
/// Merges can refer to one another, and so multiply without end.
constexpr int kMaxMerges = 32;
constexpr int kMaxNesting = 32;
/// What all the aliases of a file may stand for together.
constexpr std::size_t kMaxAliasedValues = 250'000;
constexpr std::size_t kMaxAliasedBytes = 4 * kMiB;
/// Of a key in the name of a value, which all the values beneath it repeat.
constexpr std::size_t kMaxNamedKeyBytes = 128;
constexpr std::string_view kCrAlone = "lines end in CR alone; save the file with LF or CRLF";

Expected<std::string> read_limited(const std::filesystem::path& file) {
  std::ifstream stream(file, std::ios::binary);
  std::string text(kMaxFileBytes + 1, '\0');
  stream.read(text.data(), static_cast<std::streamsize>(text.size()));
  if (!stream.is_open() || stream.bad()) {
    return fail("cannot read {}: {}", file.string(), strerrordesc_np(errno));
  }
  text.resize(static_cast<std::size_t>(stream.gcount()));
  if (text.size() > kMaxFileBytes) {
    return fail("{} is above the limit of {}", file.string(), format_size(kMaxFileBytes));
  }
  return text;
}

/// What an editor, or copying from a web page, has put into the line that YAML does not take.
std::string_view slip_in(std::string_view line) {
  if (line.ends_with('\r')) line.remove_suffix(1);
  line.remove_prefix(std::min(line.find_first_not_of(' '), line.size()));
  if (line.starts_with('#') || trim(line).empty()) return {};
  if (line.starts_with('\t')) return "the line is indented with a tab; YAML needs spaces";
  if (line.starts_with("```")) return "this is a Markdown fence, not YAML; remove the line";
  if (line.find('\r') != line.npos) return kCrAlone;
  if (line.starts_with("\u00a0") || line.find(":\u00a0") != line.npos) {
    return "the line has a no-break space; YAML needs plain spaces";
  }
  return {};
}

/// Valid YAML that is too much to read.
struct Excess : YAML::Exception {
  using YAML::Exception::Exception;
};

/// Works out what a file's aliases stand for, without expanding them.
class AliasMeter {
 public:
  void begin_value(YAML::anchor_t anchor) {
    open_.emplace_back(anchor, total_);
    anchored_.erase(anchor);
  }

  /// `bytes` is the value's own text.
  void end_value(std::size_t bytes) {
    const auto [anchor, before] = open_.back();
    open_.pop_back();
    total_.add({1, bytes});
    if (anchor != YAML::NullAnchor)
      anchored_[anchor] = {total_.values - before.values, total_.bytes - before.bytes};
  }

  /// Throws `Excess` past the limits.
  void add_alias(const YAML::Mark& mark, YAML::anchor_t anchor) {
    const auto found = anchored_.find(anchor);
    if (found == anchored_.end())
      throw Excess(mark, "the alias is part of the value that it names");
    total_.add(found->second);
    aliased_.add(found->second);
    if (aliased_.values <= kMaxAliasedValues && aliased_.bytes <= kMaxAliasedBytes) return;
    throw Excess(mark, fmt::format("the aliases up to here expand past the limit of {} values or "
                                   "{} of text",
                                   kMaxAliasedValues, format_size(kMaxAliasedBytes)));
  }

 private:
  struct Size {
    std::size_t values = 0;
    std::size_t bytes = 0;

    void add(Size other) {
      values += other.values;
      bytes += other.bytes;
    }
  };

  Size total_;
  Size aliased_;
  std::vector<std::pair<YAML::anchor_t, Size>> open_;  ///< With the total at their beginning.
  std::map<YAML::anchor_t, Size> anchored_;
};

/// The parser's own words mislead after a slip, and it may stumble a line early or late.
std::string explain(const YAML::Exception& problem, const std::string& text) {
  std::istringstream lines(text);
  std::string line;
  for (int number = 1; number <= problem.mark.line + 2 && std::getline(lines, line); ++number) {
    const auto slip = slip_in(line);
    if (number >= problem.mark.line && !slip.empty()) return fmt::format("{}: {}", number, slip);
  }
  return fmt::format("{}: not valid YAML: {}", problem.mark.line + 1, printable(problem.msg));
}

/// Runs the parser over a text without building anything, to catch the mistakes that yaml-cpp does
/// not report. Throws as the parser does.
class Proofreader final : public YAML::EventHandler {
 public:
  static void check(const std::string& text) {
    // A text with NUL bytes is UTF-16 or UTF-32, to which ASCII cannot be appended.
    if (text.find('\0') != std::string::npos) {
      Proofreader().read(text);
      return;
    }
    // A quote that is never closed takes in the rest of the file, and is an error to the parser
    // only if the last line has no end.
    Proofreader lenient;
    lenient.read(text + '\n');
    try {
      Proofreader().read(text + "\n#");
    } catch (const YAML::ParserException&) {
      throw YAML::ParserException(lenient.last_scalar_, "the quote is never closed");
    }
  }

  /// After a stray comma the parser yields empty documents for ever.
  void OnDocumentStart(const YAML::Mark& mark) override {
    if (std::exchange(document_start_, mark.pos) == mark.pos) {
      throw YAML::ParserException(mark, "a comma is out of place");
    }
  }
  void OnScalar(const YAML::Mark& mark, const std::string& /*tag*/, YAML::anchor_t anchor,
                const std::string& value) override {
    last_scalar_ = mark;
    aliases_.begin_value(anchor);
    aliases_.end_value(value.size());
  }
  void OnDocumentEnd() override {}
  void OnNull(const YAML::Mark& /*mark*/, YAML::anchor_t anchor) override {
    aliases_.begin_value(anchor);
    aliases_.end_value(0);
  }
  void OnAlias(const YAML::Mark& mark, YAML::anchor_t anchor) override {
    aliases_.add_alias(mark, anchor);
  }
  void OnSequenceStart(const YAML::Mark& mark, const std::string& /*tag*/, YAML::anchor_t anchor,
                       YAML::EmitterStyle::value /*style*/) override {
    descend(mark, anchor);
  }
  void OnSequenceEnd() override { ascend(); }
  void OnMapStart(const YAML::Mark& mark, const std::string& /*tag*/, YAML::anchor_t anchor,
                  YAML::EmitterStyle::value /*style*/) override {
    descend(mark, anchor);
  }
  void OnMapEnd() override { ascend(); }

 private:
  void ascend() {
    --depth_;
    aliases_.end_value(0);
  }

  void descend(const YAML::Mark& mark, YAML::anchor_t anchor) {
    aliases_.begin_value(anchor);
    if (++depth_ > kMaxNesting) {
      throw YAML::ParserException(
          mark, fmt::format("lists and maps are nested deeper than the limit of {}", kMaxNesting));
    }
  }

  void read(const std::string& text) {
    std::istringstream stream(text);
    YAML::Parser parser(stream);
    while (parser.HandleNextDocument(*this)) {
    }
  }

  AliasMeter aliases_;
  int depth_ = 0;
  int document_start_ = -1;
  YAML::Mark last_scalar_;
};

}  // namespace

Expected<Value> Value::load(const std::filesystem::path& file) {
  const auto text = read_limited(file);
  if (!text) return tl::unexpected(text.error());
  // To the parser this is one line, and after a leading comment an empty file.
  if (text->find('\n') == std::string::npos && trim(*text).find('\r') != std::string::npos)
    return fail("{}:1: {}", file.string(), kCrAlone);
  std::vector<YAML::Node> documents;
  try {
    Proofreader::check(*text);
    documents = YAML::LoadAll(*text);
  } catch (const Excess& excess) {
    return fail("{}:{}: {}", file.string(), excess.mark.line + 1, excess.msg);
  } catch (const YAML::Exception& problem) {
    return fail("{}:{}", file.string(), explain(problem, *text));
  }
  std::vector<Value> filled;
  for (const auto& document : documents) {
    if (!document.IsNull()) filled.push_back({file, document, "", document.Mark().line + 1});
  }
  if (filled.size() > 1) return filled[1].error("a second document begins here; keep to one");
  return filled.empty() ? Value(file, YAML::Node(), "", 1) : filled.front();
}

tl::unexpected<Failure> Value::error(std::string_view problem) const {
  const std::string place = has_file() ? fmt::format("{}:{}: ", file_.string(), line_) : "";
  return fail("{}{}{}{}", place, printable(name_), name_.empty() ? "" : ": ", problem);
}

Expected<> Value::check_path(std::string_view path) const {
  if (has_file() || path.starts_with('/')) return {};
  return fail("'{}' is not an absolute path, and there is no folder for it to start at",
              printable(path));
}

Expected<std::string> Value::text() const {
  if (node_.IsNull()) return error("the value is missing");
  if (!node_.IsScalar()) return error("expected a single value, not a list or a map");
  if (node_.Tag().starts_with('!') && node_.Tag().size() > 1) {
    return error(fmt::format("YAML reads '{}' as a tag; put the whole value in quotes",
                             printable(node_.Tag())));
  }
  return node_.Scalar();
}

Expected<std::string> Value::path() const {
  return text().and_then([&](const std::string& written) -> Expected<std::string> {
    if (written.empty()) return error("the path is empty");
    if (written.starts_with("~/")) return error("'~' is not expanded here; write the whole path");
    if (const auto checked = check_path(written); !checked) return error(checked.error().message);
    std::error_code ignored;
    auto full =
        (std::filesystem::absolute(file_, ignored).parent_path() / written).lexically_normal();
    return (full.has_filename() ? full : full.parent_path()).string();
  });
}

Expected<> Value::with_text(const std::function<Expected<>(const std::string&)>& take) const {
  return text().and_then([&](const std::string& written) -> Expected<> {
    if (const auto taken = take(written); !taken) return error(taken.error().message);
    return {};
  });
}

Expected<> Value::each_item(const Reader& read) const {
  if (node_.IsNull()) return {};
  if (!node_.IsSequence()) return read(*this);
  for (const auto& item : node_) {
    if (auto done = read({file_, item, name_, item.Mark().line + 1}); !done) return done;
  }
  return {};
}

Expected<> Value::collect(Entries& entries, int& merges_left) const {
  if (node_.IsNull()) return {};
  if (!node_.IsMap())
    return error(has_file() ? "expected lines of the form 'key: value'" : "expected an object");
  std::set<std::string> own;
  std::vector<Value> merged;
  for (const auto& entry : node_) {
    const std::string key = entry.first.Scalar();
    Value value(file_, entry.second,
                (name_.empty() ? "" : name_ + '.') + key.substr(0, kMaxNamedKeyBytes),
                entry.first.Mark().line + 1);
    if (!own.insert(key).second) return value.error("the key is given twice");
    if (key == "<<") {
      merged.push_back({file_, entry.second, name_, value.line_});
    } else {
      entries.emplace_back(key, std::move(value));
    }
  }
  if (merged.empty()) return {};
  return merged.front().each_item([&](const Value& base) -> Expected<> {
    if (--merges_left < 0) return base.error("too many maps are merged");
    return base.collect(entries, merges_left);
  });
}

Expected<> Value::each_entry(
    const std::function<Expected<>(const std::string&, const Value&)>& read) const {
  Entries entries;
  int merges_left = kMaxMerges;
  if (auto collected = collect(entries, merges_left); !collected) return collected;
  std::set<std::string> seen;  // A map's own entries come first, and win over merged ones.
  for (const auto& [key, value] : entries) {
    if (!seen.insert(key).second) continue;
    if (auto done = read(key, value); !done) return done;
  }
  return {};
}

Expected<> Value::read_keys(const std::map<std::string, Reader>& readers) const {
  return each_entry([&](const std::string& key, const Value& value) -> Expected<> {
    if (const auto reader = readers.find(key); reader != readers.end())
      return reader->second(value);
    std::vector<std::string> valid;
    valid.reserve(readers.size());
    for (const auto& [name, reader] : readers) valid.push_back(name);
    return Value(file_, node_, name_, value.line_)
        .error(fmt::format("unknown key '{}'; the nearest valid key is '{}'", printable(key),
                           nearest(key, valid)));
  });
}

Value::Reader path_into(std::string& target) {
  return [&target](const Value& value) {
    return value.path().map([&](std::string path) { target = std::move(path); });
  };
}

std::function<Expected<std::uint64_t>(std::string_view)> count_up_to(std::uint64_t max) {
  return [max](std::string_view text) -> Expected<std::uint64_t> {
    auto count = parse_count(text, max);
    if (count == 0U) return fail("it must be at least 1");
    return count;
  };
}

Expected<Duration> parse_interval(std::string_view text) {
  auto interval = parse_duration(text);
  if (interval == Duration(0)) return fail("it must be longer than 0");
  return interval;
}

Expected<std::int32_t> parse_priority(std::string_view text) {
  const std::string_view number = trim(text);
  const bool negative = number.starts_with('-');
  const auto size =
      parse_count(number.substr(negative || number.starts_with('+') ? 1 : 0), core::kMaxPriority);
  if (!size)
    return fail("'{}' is not a whole number from {} to {}", printable(text), -core::kMaxPriority,
                core::kMaxPriority);
  return (negative ? -1 : 1) * static_cast<std::int32_t>(*size);
}

Expected<bool> parse_bool(std::string_view text) {
  bool value = false;
  if (!YAML::convert<bool>::decode(YAML::Node(to_lower(trim(text))), value)) {
    return fail("'{}' is neither true nor false", printable(text));
  }
  return value;
}

Expected<std::string> parse_name(std::string_view text) {
  if (!is_plain_name(text)) {
    return fail("'{}' is not a valid name; {}", printable(text), kPlainNameRule);
  }
  return std::string(text);
}

}  // namespace berth::config
