#pragma once

#include "runtime/link/send_pace.hpp"
#include "runtime/protocol/flow/bulk_window.hpp"
#include "runtime/wire/channel_records.hpp"
#include "runtime/wire/frame_builder.hpp"

namespace verbline::VERBLINE_ABI::detail {

// Decides what goes into a session's next frame: control records, then credit, and then the sources that have
// records, which take turns by frame. No timer delays a message: batching comes from backlog alone. It
// belongs to one loop.
class FrameScheduler : Immovable {
 public:
  class RecordSource : public ListHook<RecordSource>, public Interface {
   public:
    // A shorter message moves whole to the next frame.
    static constexpr std::size_t kSmallestFragmented = 512;
    // `held` means that what is left are pulled bytes, which wait for the bulk window.
    enum class Left : std::uint8_t { nothing, more, held };
    virtual Left pack(FrameBuilder&) = 0;
  };
  class CreditSource : public ListHook<CreditSource>, public Interface {
   public:
    virtual void pack_credit(FrameBuilder&) = 0;
    bool credit_is_due = false;  // says which of the two lists it is in
  };

  FrameScheduler(Loop& loop, Job& transmit, const BulkWindow& bulk)
      : pace(loop), loop_(loop), transmit_(transmit), bulk_(bulk) {}

  void transmit_soon() { loop_.schedule_transmit(transmit_); }  // at the end of this pass
  // Control records keep their order, and overtake all others.
  void send_control(Kind, std::uint32_t id, Bytes payload = {});
  std::size_t control_bytes() const { return control_.bytes(); }
  std::size_t bytes_besides_opens() const {
    return control_.bytes() - std::min(control_.bytes(), open_bytes_);
  }
  void add(RecordSource& source) {
    if (!source.is_linked()) ready_.push_back(source);
  }
  void add_and_transmit(RecordSource& source) {
    add(source);
    transmit_soon();
  }
  // The credit leaves within a millisecond.
  void owe_credit(CreditSource& source) {
    if (!source.is_linked()) [[unlikely]]
      begin_to_owe(source);
  }
  void send_credit_now(CreditSource&);  // it leaves in this pass
  void want_reply() { reply_wanted_ = true; }

  bool has_records() const {
    return !ready_.empty() || !credit_due_.empty() || !control_.empty() || (!held_.empty() && bulk_.open());
  }
  bool is_empty() const { return ready_.empty() && credit_due_.empty() && control_.empty() && held_.empty(); }
  bool transmit_is_due() const { return transmit_.is_linked(); }
  bool takes_pulled_bytes() const { return bulk_.open(); }
  void pack(FrameBuilder&);
  bool take_reply_wanted() { return std::exchange(reply_wanted_, false); }
  bool goodbye_is_packed() const { return goodbye_is_packed_; }

  SendPace pace;

 private:
  void begin_to_owe(CreditSource&);
  void send_all_credit_now();

  Loop& loop_;
  Job& transmit_;
  const BulkWindow& bulk_;
  RecordQueue control_;
  std::size_t open_bytes_ = 0;  // of our own open records in control_, or more
  List<RecordSource, RecordSource> ready_;
  List<RecordSource, RecordSource> held_;
  List<CreditSource, CreditSource> credit_due_;
  List<CreditSource, CreditSource> credit_owed_;
  ShortTimer credit_timer_{[this] {
    send_all_credit_now();
    transmit_soon();
  }};
  bool reply_wanted_ = false;
  bool goodbye_is_packed_ = false;
};

}  // namespace verbline::VERBLINE_ABI::detail
