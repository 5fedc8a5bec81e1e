#pragma once
#include <boost/container/static_vector.hpp>

#include "runtime/link/rails/rail.hpp"
#include "runtime/progress/loop.hpp"
#include "runtime/protocol/flow/path_meter.hpp"

namespace verbline::VERBLINE_ABI::detail {

class Links;

// The READs of one session, in the turns of their fetches, spread over its rails by how fast each
// drains. It keeps a fetch alive until the devices are done with it. It belongs to one loop.
class ReadQueue : Immovable {
 public:
  // So many links in a row may die by chance before anything that was asked for has arrived.
  static constexpr unsigned kBlackholedByChance = 2;

  ReadQueue(Loop& loop, Links& links, const PathMeter& path) : loop_(loop), links_(links), path_(path) {}
  ~ReadQueue() { clear(); }

  const PathMeter& path() const { return path_; }

  // A rail has keys from attach(), and our READs from start_reading(), until detach(). Those in flight end
  // with on_retired().
  void attach(Rail&);
  void start_reading(Rail&);
  void detach(Rail&, bool failed) noexcept;
  void on_retired(Rail&);
  void on_link_retired();  // all rails have been, so every fetch has to start again
  void clear() noexcept;
  Rail* rail_at(unsigned place) const;
  std::size_t rail_count() const { return rails_.size(); }

  // The rails whose keys to ask for, once for each change of rails.
  RailPlaces keys_to_ask_for(Fetch& fetch) const {
    return std::exchange(fetch.asked_at_version_, version_) == version_ ? 0 : rails_without_keys(fetch);
  }
  // Pins it for the rails that it has keys for, and reads it once that is done for the first, or for any if
  // it avoids the first. Call it again when keys have come, a pin has been made or the rails have changed.
  Fetch::Route::State start(const std::shared_ptr<Fetch>&);
  // Posts no more of it. Its READs are over within link_timeout and a little.
  void abandon(Fetch&) noexcept;

  bool has_waiting() const { return may_have_waiting_; }
  // At the end of a pass, so that its READs share a doorbell.
  void post() {
    if (may_have_waiting_) post_more();
  }
  std::size_t on_read(Rail&, unsigned count);  // returns their bytes

  // For bytes that come in frames, too.
  void note_asked() { asked_ = true; }
  void note_arrived() {
    arrived_ = true;
    blackholed_links_ = 0;
  }
  unsigned blackholed_links() const { return blackholed_links_; }
  TimePoint blackholed_since() const { return blackholed_since_; }

 private:
  struct Landed {
    std::shared_ptr<Fetch> fetch;
    std::size_t bytes;
  };
  using Landings = boost::container::static_vector<Landed, kMaxPostedReads>;

  RailPlaces rails_without_keys(Fetch&) const;
  Fetch::Route::State state_on_other_rails(Fetch&);
  Fetch::Route::State pin(Fetch&, Fetch::Route&, const Rail&);
  void post_more();
  std::size_t longest_read(const Rail&) const;
  Rail* choose_rail(Fetch&) const;
  std::size_t fill(Rail&, Fetch&, std::size_t most_bytes);
  void ring(Rail&);
  void share_out();
  Landings take_in_flight(Rail&, std::size_t count);
  void let_go_if_idle(Fetch&) noexcept;

  Loop& loop_;
  Links& links_;
  const PathMeter& path_;
  boost::container::small_vector<Rail*, 1> rails_;  // rail 0 first
  std::uint32_t version_ = 1;
  List<Fetch::Hold> held_;
  TurnQueue<Fetch> waiting_;       // with pieces to post
  bool may_have_waiting_ = false;  // every frame asks this

  bool asked_ = false;  // these two are of this link
  bool arrived_ = false;
  unsigned blackholed_links_ = 0;
  TimePoint blackholed_since_{};
};

}  // namespace verbline::VERBLINE_ABI::detail
