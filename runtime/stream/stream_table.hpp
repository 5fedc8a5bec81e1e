#pragma once
#include <map>
#include <set>

#include "runtime/channel/channel_mux.hpp"
#include "runtime/stream/bidi_stream.hpp"

namespace verbline::VERBLINE_ABI::detail {

// The Streams of one session, whichever side opened them. It belongs to one loop.
class StreamTable final : public StreamSet {
 public:
  // `on_freed` follows the end of each that this side opened.
  StreamTable(ChannelMux& channels, Task on_freed) : channels_(channels), on_freed_(std::move(on_freed)) {}

  void add(const std::shared_ptr<StreamState>&, const ChannelType&);
  void on_record(const Record&);  // throws Errc::malformed

 private:
  void for_each(Function<void(SendStream*, ReceiveStream*)>) override;
  void start() override;
  void finish(const Error& why) override;
  bool settled() const override;
  void end(const Error& why) noexcept override;

  BidiStream& make(std::uint32_t id);
  bool try_open(BidiStream&);
  void on_open(std::uint32_t id, Bytes payload);

  ChannelMux& channels_;
  const ChannelContext& context_ = channels_.context();
  Task on_freed_;
  // By the id in our records: kStreamBit, twice its number, and one if the peer opened it.
  std::map<std::uint32_t, std::unique_ptr<BidiStream>> streams_;
  std::uint32_t next_id_ = 0;
  std::uint32_t opened_ = 0;          // ours that count against the peer's max_streams
  std::set<std::uint32_t> answered_;  // those of the peer that count against max_streams
};

}  // namespace verbline::VERBLINE_ABI::detail
