#pragma once
#include "runtime/channel/channel_context.hpp"
#include "runtime/paged/share_state.hpp"
#include "runtime/paged/transfer_state.hpp"

namespace verbline::VERBLINE_ABI::detail {

class Side;
class SourceSide;

// All of a session's transfers, as each of them sees the rest.
class SideHost : public Interface {
 public:
  virtual void talk(Side&) = 0;          // has its pack() called
  virtual void serve(SourceSide&) = 0;   // has its pack_pulled() called
  virtual void on_exchanged(Side&) = 0;  // the peer has nothing more to do with it
  virtual void remove(Side&) = 0;        // destroys it
};

// One end of a paged transfer. Each end says one `transfer_end`. The destination's means that it touches
// neither memory any more; the source's, that it gives nothing more, and whether what was read counts. It
// belongs to one loop.
class Side : public ListHook<Side>, public Interface {
 public:
  ~Side() override { give_back(); }

  // One of these two comes first.
  void begin(std::shared_ptr<TransferState>, TransferState::Order);
  void answer(const TransferRecord&, const ShareTable&);

  void open();  // one that this side began, when its turn comes
  bool is_ours() const { return id % 2 == 0; }
  bool is_open() const { return opened_; }
  std::uint32_t announced_extents() const { return record_.extents; }

  void on_record(const Record&);  // throws Errc::malformed
  bool pack(FrameBuilder&);       // false if the frame had no room for all
  void review_soon() { loop_.schedule(review_); }
  virtual void on_link_retired() = 0;
  void stop(const Error&) noexcept;  // the first reason stands
  void end(const Error&) noexcept;   // stops it, unless its outcome is known

  const std::uint32_t id;  // in our records: twice its number, plus one if the peer began it

 protected:
  Side(SideHost& host, const ChannelContext& context, std::uint32_t its_id)
      : id(its_id), host_(host), context_(context) {}

  virtual void on_own_record(const Record&) = 0;
  virtual bool pack_own(FrameBuilder&) = 0;
  virtual void advance() = 0;  // while it has not failed
  virtual void halt() noexcept = 0;
  virtual bool may_say_end() const = 0;
  virtual bool memory_is_in_use() const = 0;

  void note_progress() { context_.counters.progress += is_ours() ? 1 : 0; }
  void talk() { host_.talk(*this); }
  bool is_current(std::uint32_t epoch) const { return !failure_ && epoch == context_.link.epoch(); }
  // Whether the bytes may travel in frames, given why they are not read. If not, this has stopped it.
  bool may_copy(const std::optional<Error>& why_not_read);
  std::optional<Error> pin_failure() const;
  void stop_awaiting_destination(Errc, std::string_view why) noexcept;

  SideHost& host_;
  const ChannelContext& context_;
  Loop& loop_ = context_.loop;
  Job review_{context_.link.guarded([this] { review(); })};
  RemoteWaker woken_{loop_, [this] { review_soon(); }};
  TransferRecord record_;
  Buffer memory_;
  Extents extents_;
  std::optional<Error> failure_;
  bool end_heard_ = false;

 private:
  void review();
  void heed_application();
  bool awaits_destination() const;
  void on_end(const TransferEnd&);
  bool pack_opening(FrameBuilder&);
  void give_back() noexcept;

  std::shared_ptr<TransferState> handle_;  // until it is finished
  std::shared_ptr<ShareState> share_;
  ShareState::User user_{review_};
  bool opened_ = false;
  bool announced_ = false;
  std::size_t extents_packed_ = 0;
  bool end_sent_ = false;
  bool fell_back_ = false;
};

}  // namespace verbline::VERBLINE_ABI::detail
