#pragma once
#include "runtime/channel/send_pace.hpp"
#include "runtime/protocol/flow/bulk_window.hpp"
#include "runtime/transfer/transfer_link.hpp"
#include "runtime/wire/frame_builder.hpp"
#include "runtime/wire/service_records.hpp"

namespace verbline::VERBLINE_ABI::detail {

// What channels need of their session. All on its loop.
class SessionLink : public TransferLink {
 public:
  virtual void transmit_now(unsigned max_frames) = 0;  // with threads = 0, between polls
  // Whether one record could be posted this instant, even from inside a handler; and doing so.
  virtual bool may_post_alone() = 0;
  virtual void post_alone(std::uint32_t stream, std::size_t count, Bytes messages, const Buffer& owner) = 0;
  // Likewise from `body`, which is also copied to the end of `message`.
  virtual void post_ahead(std::uint32_t stream, std::span<std::byte> message, const Buffer& owner,
                          Bytes body) = 0;
  // While there is no link at all, this gives the frames that await replay copies of the Buffers that they
  // send
  // from, and returns true.
  virtual bool let_go_of_buffers() = 0;
  virtual void on_session_record(const Record&) = 0;  // of a rail or a paged transfer
  virtual void on_stream_record(const Record&) = 0;
  virtual void on_channel_freed() = 0;  // one that this side opened no longer counts against max_channels
};

// Decides what goes into a session's next frame: control records, then credit, and then the streams that have
// messages, which take turns by frame. No timer delays a message: batching comes from backlog alone. It
// belongs to one loop.
class FrameScheduler : Immovable {
 public:
  class MessageSource : public ListHook<MessageSource>, public Interface {
   public:
    // A shorter message moves whole to the next frame.
    static constexpr std::size_t kSmallestFragmented = 512;
    enum class Left : std::uint8_t { nothing, more, only_chunks };
    virtual Left pack(FrameBuilder&, bool with_chunks) = 0;
  };
  class CreditSource : public ListHook<CreditSource>, public Interface {
   public:
    virtual void pack_credit(FrameBuilder&) = 0;
    bool credit_is_due = false;  // which list it is in
  };

  FrameScheduler(Loop& loop, SessionLink& link, const BulkWindow& bulk)
      : pace(loop), loop_(loop), link_(link), bulk_(bulk) {}

  void send_control(Kind kind, std::uint32_t stream, Bytes payload = {}) {
    control_.push(kind, stream, payload);
    link_.transmit_soon();
  }
  void send_open(std::uint32_t stream, const Extension&, const OpenRecord&);
  void send_extension(const Extension&);  // for the next open or accept
  std::size_t control_bytes() const { return control_.bytes(); }
  std::size_t bytes_besides_opens() const {
    return control_.bytes() - std::min(control_.bytes(), open_bytes_);
  }
  void add(MessageSource& source) {
    if (!source.is_linked()) ready_.push_back(source);
  }
  void owe_credit(CreditSource&);       // it leaves within a millisecond
  void send_credit_now(CreditSource&);  // it leaves in this pass
  void want_reply() { reply_wanted_ = true; }

  bool has_records() const {
    return !ready_.empty() || !credit_due_.empty() || !control_.empty() || (!held_.empty() && bulk_.open());
  }
  bool holds_chunks() const { return !held_.empty(); }
  void pack(FrameBuilder&);
  bool take_reply_wanted() { return std::exchange(reply_wanted_, false); }
  bool goodbye_is_packed() const { return goodbye_is_packed_; }

  SendPace pace;

 private:
  void send_all_credit_now();

  Loop& loop_;
  SessionLink& link_;
  const BulkWindow& bulk_;
  RecordQueue control_;
  std::size_t open_bytes_ = 0;  // at least those of our own opens that wait there
  List<MessageSource, MessageSource> ready_;
  List<MessageSource, MessageSource> held_;  // by the bulk window
  List<CreditSource, CreditSource> credit_due_;
  List<CreditSource, CreditSource> credit_owed_;
  ShortTimer credit_timer_{[this] {
    send_all_credit_now();
    link_.transmit_soon();
  }};
  bool reply_wanted_ = false;
  bool goodbye_is_packed_ = false;
};

}  // namespace verbline::VERBLINE_ABI::detail
