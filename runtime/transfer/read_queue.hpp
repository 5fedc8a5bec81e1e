#pragma once
#include <list>
#include <memory>

#include "runtime/protocol/path_meter.hpp"
#include "runtime/transfer/transfer.hpp"

namespace verbline::inline VERBLINE_ABI::detail {

// The READs of one link, pipelined in the order that their transfers began. It keeps a transfer's memory
// alive until the device is done with it, whatever becomes of its channel.
class ReadQueue {
 public:
  explicit ReadQueue(const PathMeter& path) : path_(path) {}

  const PathMeter& path() const { return path_; }
  void add(std::shared_ptr<Transfer> transfer) { waiting_.push_back(std::move(transfer)); }
  // At the end of a pass, so that its READs share a doorbell.
  void post(Link& link) {
    if (!waiting_.empty()) post_more(link);
  }
  std::size_t on_read(unsigned count, Link&);  // returns their bytes
  // What is unfinished goes on by chunks.
  void on_link_retired();

  bool busy() const { return !in_flight_.empty(); }

 private:
  struct Piece {
    std::shared_ptr<Transfer> transfer;
    std::size_t bytes;
  };

  void post_more(Link&);

  const PathMeter& path_;
  std::list<std::shared_ptr<Transfer>> waiting_;
  std::vector<Piece> in_flight_;
};

}  // namespace verbline::detail
