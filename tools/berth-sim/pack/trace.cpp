#include "tools/berth-sim/pack/trace.hpp"

#include <algorithm>
#include <ranges>
#include <set>
#include <span>

#include "base/amounts.hpp"
#include "base/text.hpp"
#include "tools/berth-sim/pack/csv.hpp"

namespace berth::sim {
namespace {

constexpr std::uint64_t kMaxCpuMilli = kMaxAmount / 10;
constexpr std::uint64_t kMaxMemoryMib = kMaxBytes / kMiB;
constexpr std::uint64_t kMaxGpus = 1024;

template <class Item>
struct NumberColumn {
  std::string_view name;
  std::int64_t Item::*member;
  std::uint64_t max;
};

/// Data frames write a whole number as "8.0".
Expected<std::uint64_t> parse_whole(std::string_view text, std::uint64_t max) {
  if (text.empty()) return fail("it is empty");
  return parse_count(text.ends_with(".0") ? text.substr(0, text.size() - 2) : text, max);
}

/// Past the end if there is no such column.
Expected<std::size_t> column_of(const CsvRow& header, std::string_view name) {
  if (std::ranges::count(header.fields, name, to_lower) > 1)
    return fail("line {}: there are two columns named {}", header.line, name);
  return std::ranges::find(header.fields, name, to_lower) - header.fields.begin();
}

/// Reads the numbers, which are required, and gives `finish` the text of one optional column.
template <class Item, class Finish>
Expected<std::vector<Item>> parse_table(std::string_view csv,
                                        const std::vector<NumberColumn<Item>>& numbers,
                                        std::string_view text_column, Finish finish) {
  const auto rows = parse_csv(csv);
  if (!rows) return tl::unexpected(rows.error());
  if (rows->empty()) return fail("the file is empty");
  const CsvRow& header = rows->front();
  const std::size_t width = header.fields.size();
  std::vector<std::size_t> columns;
  for (const auto& number : numbers) {
    const auto column = column_of(header, number.name);
    if (!column) return tl::unexpected(column.error());
    if (*column == width)
      return fail("line {}: the header has no column named {}", header.line, number.name);
    columns.push_back(*column);
  }
  const auto text = column_of(header, text_column);
  if (!text) return tl::unexpected(text.error());

  std::vector<Item> items;
  for (const CsvRow& row : std::span(*rows).subspan(1)) {
    const auto field = [&](std::size_t column) {
      return column < std::min(width, row.fields.size()) ? std::string_view(row.fields[column])
                                                         : "";
    };
    // Spreadsheets leave out, or add, empty fields at the end.
    if (row.fields.size() <= std::ranges::max(columns) ||
        !std::ranges::all_of(row.fields | std::views::drop(width), &std::string::empty)) {
      return fail("line {}: it has {} fields, and the header has {}", row.line, row.fields.size(),
                  width);
    }
    Item& item = items.emplace_back();
    for (std::size_t i = 0; i < numbers.size(); ++i) {
      const auto value = parse_whole(field(columns[i]), numbers[i].max);
      if (!value) return fail("line {}: {}: {}", row.line, numbers[i].name, value.error().message);
      item.*numbers[i].member = static_cast<std::int64_t>(*value);
    }
    if (const Expected<> done = finish(item, field(*text)); !done)
      return fail("line {}: {}", row.line, done.error().message);
  }
  return items;
}

Expected<> finish_task(TraceTask& task, std::string_view spec) {
  if (task.gpus > 1 && task.gpu_milli != 1000)
    return fail("gpu_milli is {}, and must be 1000 when num_gpu is above 1", task.gpu_milli);
  std::set<std::string> models;
  while (!spec.empty()) {
    const auto model = spec.substr(0, spec.find('|'));
    if (!trim(model).empty()) models.emplace(trim(model));
    spec.remove_prefix(std::min(spec.size(), model.size() + 1));
  }
  task.models.assign(models.begin(), models.end());
  return {};
}

}  // namespace

Expected<std::vector<TraceNode>> parse_nodes(std::string_view csv) {
  return parse_table<TraceNode>(csv,
                                {{"cpu_milli", &TraceNode::cpu_milli, kMaxCpuMilli},
                                 {"memory_mib", &TraceNode::memory_mib, kMaxMemoryMib},
                                 {"gpu", &TraceNode::gpus, kMaxGpus}},
                                "model", [](TraceNode& node, std::string_view model) {
                                  node.model = model;
                                  return Expected<>();
                                });
}

Expected<std::vector<TraceTask>> parse_tasks(std::string_view csv) {
  return parse_table<TraceTask>(csv,
                                {{"cpu_milli", &TraceTask::cpu_milli, kMaxCpuMilli},
                                 {"memory_mib", &TraceTask::memory_mib, kMaxMemoryMib},
                                 {"num_gpu", &TraceTask::gpus, kMaxGpus},
                                 {"gpu_milli", &TraceTask::gpu_milli, 1000}},
                                "gpu_spec", finish_task);
}

}  // namespace berth::sim
