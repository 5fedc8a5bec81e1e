#include "tools/top/screen.hpp"

#include <algorithm>
#include <map>
#include <stdexcept>

#include "base/text.hpp"

namespace verbline::top {
namespace {

constexpr std::size_t kWidestCell = 48;

// Copying and printing JSON recurse, so depth is checked first.
bool is_within(const Json& value, unsigned depth) {
  if (!value.is_structured()) return true;
  return depth != 0 && std::all_of(value.begin(), value.end(),
                                   [&](const Json& part) { return is_within(part, depth - 1); });
}

std::string text_of(const Json& object, const char* name) {
  const Json& value = object.at(name);
  if (value.is_null()) return "";
  return value.is_string() ? detail::printable(value.get_ref<const std::string&>()) : as_json(value);
}

std::uint64_t number_of(const Json& object, const char* name) { return object.at(name).get<std::uint64_t>(); }

const Json::array_t& list_of(const Json& object, const char* name) {
  return object.at(name).get_ref<const Json::array_t&>();
}

class Table {
 public:
  using Cells = std::vector<std::string>;
  using Urgency = std::pair<bool, std::uint64_t>;  // whether it is in trouble, and how much waits

  explicit Table(Cells head) : head_(std::move(head)) {}
  void add(Urgency urgency, Cells cells) { rows_.emplace(urgency, std::move(cells)); }
  std::size_t height() const { return rows_.empty() ? 0 : rows_.size() + kFrame; }

  // Adds at most `room` lines, and leaves the least urgent rows out.
  void print(std::vector<std::string>& lines, std::size_t room) const {
    if (rows_.empty() || room <= kFrame) return;
    const std::size_t count = height() <= room ? rows_.size() : room - kFrame - 1;
    std::vector<const Cells*> shown{&head_};
    for (auto row = rows_.begin(); shown.size() <= count; ++row) shown.push_back(&row->second);
    std::vector<std::size_t> widths(head_.size());
    for (const Cells* cells : shown)
      for (std::size_t at = 0; at < widths.size(); ++at)
        widths[at] = std::max(widths[at], std::min((*cells)[at].size(), kWidestCell));
    lines.emplace_back();
    for (const Cells* cells : shown) {
      std::string& line = lines.emplace_back();
      for (std::size_t at = 0; at + 1 < widths.size(); ++at)
        line += fmt::format("{0:{1}.{1}}  ", (*cells)[at], widths[at]);
      line += cells->back();
      line.erase(line.find_last_not_of(' ') + 1);
    }
    if (count < rows_.size()) lines.push_back(fmt::format("and {} more", rows_.size() - count));
  }

 private:
  static constexpr std::size_t kFrame = 2;  // a blank line and the head

  Cells head_;
  std::multimap<Urgency, Cells, std::greater<>> rows_;
};

// A counter of an endpoint: its total, and its rate once there are two snapshots.
class Rates {
 public:
  Rates(const Snapshot& now, const Snapshot* before) {
    if (before == nullptr) return;
    seconds_ = std::chrono::duration<double>(now.taken - before->taken).count();
    for (const Json& endpoint : list_of(before->status, "endpoints"))
      earlier_[number_of(endpoint, "id")] = &endpoint;
  }

  std::string show(const Json& endpoint, const char* counter) const {
    const std::uint64_t total = number_of(endpoint, counter);
    const auto found = earlier_.find(number_of(endpoint, "id"));
    if (found == earlier_.end()) return std::to_string(total);
    const std::uint64_t added = total - std::min(total, number_of(*found->second, counter));
    return fmt::format("{} ({:.0f}/s)", total, static_cast<double>(added) / seconds_);
  }

 private:
  double seconds_ = 0;
  std::map<std::uint64_t, const Json*> earlier_;
};

Table endpoint_table(const Json& status, const Rates& rates) {
  Table table({"ID", "PEER", "STATE", "PATH", "SENT", "RECEIVED", "BACKLOG", "RECOVERIES", "LAST ERROR"});
  for (const Json& endpoint : list_of(status, "endpoints")) {
    const std::string state =
        text_of(endpoint, "state") + (endpoint.at("draining").get<bool>() ? ", draining" : "");
    table.add(
        {state != "connected", number_of(endpoint, "backlog")},
        {text_of(endpoint, "id"), text_of(endpoint, "peer"), state,
         (endpoint.at("dialled").get<bool>() ? "to " : "from ") + text_of(endpoint, "path"),
         rates.show(endpoint, "messages_sent"), rates.show(endpoint, "messages_received"),
         text_of(endpoint, "backlog"), text_of(endpoint, "recoveries"), text_of(endpoint, "last_error")});
  }
  return table;
}

Table mailbox_table(const Json& status) {
  Table table({"MAILBOX", "KIND", "WAITING", "BYTES"});
  for (const Json& mailbox : list_of(status, "mailboxes")) {
    table.add({false, number_of(mailbox, "messages")},
              {text_of(mailbox, "name"), text_of(mailbox, "kind"), text_of(mailbox, "messages"),
               text_of(mailbox, "bytes")});
  }
  return table;
}

Table channel_table(const Json& status) {
  Table table({"CHANNEL", "KIND", "ENDPOINT", "SENT", "BACKLOG"});
  for (const Json& endpoint : list_of(status, "endpoints")) {
    for (const Json& channel : list_of(endpoint, "channels")) {
      table.add({false, number_of(channel, "backlog")},
                {text_of(channel, "name"), text_of(channel, "kind"), text_of(endpoint, "id"),
                 text_of(channel, "sent"), text_of(channel, "backlog")});
    }
  }
  return table;
}

std::string title(const Json& status) {
  std::map<std::string, std::size_t> states;
  for (const Json& endpoint : list_of(status, "endpoints")) ++states[text_of(endpoint, "state")];
  const auto show = [](const auto& state) { return fmt::format("{} {}", state.second, state.first); };
  return fmt::format("{}{}: {}", text_of(status, "name"),
                     status.at("draining").get<bool>() ? " (draining)" : "",
                     detail::joined(states, ", ", show));
}

}  // namespace

Json parse_status(const std::string& text) {
  constexpr unsigned kDeepest = 16;
  Json status = Json::parse(text);
  if (!status.is_object() || !is_within(status, kDeepest))
    throw std::runtime_error("the peer's answer is no status: it is not a JSON object of at most 16 levels");
  return status;
}

std::string as_json(const Json& status) { return status.dump(-1, ' ', true); }

std::string as_tables(const Snapshot& now, const Snapshot* before, Window window) {
  const std::array tables{endpoint_table(now.status, Rates(now, before)), mailbox_table(now.status),
                          channel_table(now.status)};
  std::vector<std::string> lines{title(now.status)};
  for (std::size_t at = 0; at < tables.size(); ++at) {
    // Each later table keeps what it needs, up to a quarter of the window.
    std::size_t taken = lines.size();
    for (std::size_t later = at + 1; later < tables.size(); ++later)
      taken += std::min(tables[later].height(), window.rows / 4);
    tables[at].print(lines, window.rows - std::min(taken, window.rows));
  }
  std::string out;
  for (const std::string& line : lines)
    out += fmt::format("{:.{}}\n", line, std::min(line.size(), window.columns));
  return out;
}

}  // namespace verbline::top
