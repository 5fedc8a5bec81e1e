#pragma once
#include "runtime/link/rails/read_queue.hpp"
#include "runtime/pool/frame_pool.hpp"
#include "runtime/protocol/handshake.hpp"

namespace verbline::VERBLINE_ABI::detail {

class Links;

// A further RDMA link of a session, which carries one greeting each way and then only READs, sealed or not.
// It lasts no longer than the session's own link. It belongs to one loop.
class ExtraRail final : LinkEvents {
 public:
  enum class Fate : std::uint8_t {
    not_reached,
    unwanted,  // others join the same two devices and take all their ports, or it cannot READ
    no_place,  // the peer's max_rails is lower
    broke,
    blackholed,  // it broke with READs posted, and none had landed
  };

  ExtraRail(Links&, RailId, std::string peer);
  ~ExtraRail() override;

  // If these throw, there is no link to retire.
  void dial(Transport&, Target);
  void accept(Transport&, std::unique_ptr<ConnectRequest>, const Hello&);

  RailId id() const { return rail_.id; }
  const std::string& peer() const { return rail_.peer; }
  Fate fate() const { return fate_; }
  void watch();  // after READs were posted
  void fail(const Fault&);
  void retire(bool failed = false) noexcept;

 private:
  enum class State : std::uint8_t { handshaking, up, retiring };

  void on_connected(Bytes answer) override;
  void on_rejected(Bytes rejection) override;
  void on_frame(Bytes) override;
  void on_completed() override;
  void on_read(unsigned count) override;
  void on_broken(Fault) override;
  void on_retired() override;

  template <class Work>
  void or_give_up(Work);
  Slice take_frames(const std::shared_ptr<ProtectionDomain>&);
  RailPlaces rails_on_same_device() const;
  void greet(RailPlaces);
  void start_sealing();
  void on_greeting(Bytes);
  void on_sealed_bytes(Bytes);
  ReadsInFrames& sealed_reads() const { return static_cast<ReadsInFrames&>(*rail_.sealed); }
  void check_silence();
  void report_not_reached(const std::string& why) const noexcept;

  Links& links_;
  Loop& loop_;
  const Role role_;
  const Duration link_timeout_;
  State state_ = State::handshaking;
  Fate fate_ = Fate::not_reached;
  Rail rail_;
  std::unique_ptr<Link> link_;
  std::unique_ptr<SealedLink> sealed_;
  Token nonce_{};
  std::uint32_t frame_bytes_ = 0;
  FrameStore* store_ = nullptr;
  Frame* receive_ = nullptr;
  Frame* greeting_ = nullptr;
  bool suspected_ = false;
  Timer silence_;
};

}  // namespace verbline::VERBLINE_ABI::detail
