#pragma once
#include "runtime/bulk/bulk_table.hpp"
#include "runtime/bulk/paged/share_state.hpp"
#include "runtime/bulk/paged/transfer_state.hpp"

namespace verbline::VERBLINE_ABI::detail {

class PagedTransfers;

// One side of a paged transfer, which owns a Reader or a Source. Each side says one `transfer_end`. The
// destination's means that it touches neither memory any more; the source's, that it gives nothing more, and
// whether what was read counts. It belongs to one loop.
class Side : public FrameScheduler::RecordSource, public ListHook<Side> {
 public:
  ~Side() override { give_back(); }

  // One of these two comes first.
  void begin(std::shared_ptr<TransferState>, TransferState::Order);
  void answer(const TransferRecord&, const ShareTable&);

  void open();  // one that this side began, when its turn comes
  bool is_ours() const { return was_begun_here(id); }
  virtual bool is_awaited() const { return is_ours(); }  // by our application
  bool is_open() const { return opened_; }
  std::uint32_t announced_extents() const { return record_.extents; }
  unsigned size_class() const { return size_class_; }  // of one that this side began

  void on_record(const Record&);  // throws Errc::malformed

  void review_soon() { loop_.schedule(review_); }
  virtual void on_link_retired() { review_soon(); }
  void stop(const Error&) noexcept;  // the first reason stands
  void end(const Error&) noexcept;   // stops it, unless its outcome is known

  const std::uint32_t id;

 protected:
  Side(PagedTransfers& table, Links& links, std::uint32_t its_id)
      : id(its_id), table_(table), links_(links) {}

  virtual void on_extents(Bytes /*extents*/) { malformed("a record for the other end of a transfer"); }
  virtual void advance() = 0;  // while it has not failed
  virtual void halt() noexcept = 0;
  virtual void on_admitted() { review_soon(); }
  virtual void on_memory_given_back() noexcept {}
  virtual bool may_say_end() const = 0;
  virtual bool memory_is_in_use() const = 0;

  void note_progress() { links_.counters.progress += is_ours() ? 1 : 0; }
  const std::shared_ptr<ShareState>& share() const { return share_; }  // until its memory is given back
  bool is_announced() const { return announced_; }
  bool awaits_admit() const { return awaits_admit_; }  // so none of the memory may be given or changed yet
  // Whether the bytes may travel in frames, given why they are not read. If not, this has stopped it.
  bool may_copy(const std::optional<Error>& why_not_read);
  std::optional<Error> pin_failure() const;
  void stop_awaiting_destination(Errc, std::string_view why) noexcept;

  PagedTransfers& table_;
  Links& links_;
  Loop& loop_ = links_.loop();
  Job review_{links_.guarded([this] { review(); })};
  RemoteWaker woken_{loop_, [this] { review_soon(); }};
  TransferRecord record_;
  Buffer memory_;
  Extents extents_;
  std::optional<Error> failure_;
  bool end_heard_ = false;

 private:
  void talk() { links_.scheduler.add_and_transmit(*this); }
  Left pack(FrameBuilder&) final;
  void review();
  void heed_application();
  void ask_admit();
  bool awaits_destination() const;
  void on_end(const TransferEnd&);
  bool pack_opening(FrameBuilder&);
  void give_back() noexcept;

  std::shared_ptr<TransferState> handle_;  // until it is finished
  std::shared_ptr<ShareState> share_;
  ShareState::User user_{review_};
  Callback admit_due_{links_.guarded([this] { ask_admit(); })};
  bool awaits_admit_ = false;
  unsigned size_class_ = 0;
  bool opened_ = false;
  bool announced_ = false;
  std::size_t extents_packed_ = 0;
  bool end_sent_ = false;
  bool fell_back_ = false;
};

}  // namespace verbline::VERBLINE_ABI::detail
