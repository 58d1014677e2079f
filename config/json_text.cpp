// JSON as a Value. The text does not go through the YAML parser, which takes more than JSON and
// misreads some of its escapes.

#include <nlohmann/json.hpp>

#include "base/text.hpp"
#include "config/yaml_file.hpp"

namespace berth::config {
namespace {

constexpr std::size_t kMaxNesting = 32;
constexpr std::size_t kMaxValues = 50'000;
constexpr std::size_t kMaxKeyBytes = 1024;
constexpr std::size_t kMaxProblemBytes = 300;

/// Numbers keep the digits that they were written with.
class TreeBuilder final : public nlohmann::json_sax<nlohmann::json> {
 public:
  bool null() override { return add(YAML::Node(YAML::NodeType::Null)); }
  bool boolean(bool value) override { return add(YAML::Node(value ? "true" : "false")); }
  bool number_integer(number_integer_t value) override { return add_text(std::to_string(value)); }
  bool number_unsigned(number_unsigned_t value) override { return add_text(std::to_string(value)); }
  bool number_float(number_float_t /*value*/, const string_t& digits) override {
    return add_text(digits);
  }
  bool string(string_t& text) override { return add_text(text); }
  bool binary(binary_t& /*bytes*/) override { return false; }
  bool start_object(std::size_t /*size*/) override { return open(YAML::NodeType::Map); }
  bool start_array(std::size_t /*size*/) override { return open(YAML::NodeType::Sequence); }
  bool end_object() override { return close(); }
  bool end_array() override { return close(); }

  bool key(string_t& text) override {
    open_.back().key = text;
    return text.size() <= kMaxKeyBytes ||
           refuse(fmt::format("a key is longer than {} bytes", kMaxKeyBytes));
  }

  bool parse_error(std::size_t /*position*/, const std::string& /*token*/,
                   const nlohmann::json::exception& error) override {
    const std::string_view words = error.what();
    return refuse("not valid JSON: " +
                  printable(words.substr(words.find(' ') + 1, kMaxProblemBytes)));
  }

  [[nodiscard]] const YAML::Node& root() const { return root_; }
  [[nodiscard]] const std::string& problem() const { return problem_; }

 private:
  struct Open {
    YAML::Node node;
    std::string key;
  };

  bool refuse(std::string problem) {
    problem_ = std::move(problem);
    return false;
  }

  bool add_text(const std::string& text) { return add(YAML::Node(text)); }

  bool add(const YAML::Node& node) {
    if (++values_ > kMaxValues)
      return refuse(fmt::format("there are more than {} values", kMaxValues));
    if (open_.empty()) {
      root_.reset(node);
    } else if (Open& parent = open_.back(); parent.node.IsMap()) {
      parent.node.force_insert(parent.key, node);
    } else {
      parent.node.push_back(node);
    }
    return true;
  }

  bool open(YAML::NodeType::value type) {
    open_.push_back({YAML::Node(type)});
    return open_.size() <= kMaxNesting ||
           refuse(fmt::format("lists and objects are nested deeper than {}", kMaxNesting));
  }

  bool close() {
    const YAML::Node done = open_.back().node;
    open_.pop_back();
    return add(done);
  }

  std::vector<Open> open_;
  YAML::Node root_;
  std::size_t values_ = 0;
  std::string problem_;
};

}  // namespace

Expected<Value> Value::from_json(std::string_view text) {
  TreeBuilder builder;
  if (!nlohmann::json::sax_parse(text, &builder)) return tl::unexpected(builder.problem());
  if (!builder.root().IsMap()) return fail("expected a JSON object");
  return Value({}, builder.root(), "", 0);
}

}  // namespace berth::config
