// One verbline::Stream. Each side sends its messages and finishes, unless it gives up first, and checks what
// it reads and how that ends against what the other did.
#pragma once
#include "tests/sim/workload/stream.hpp"

namespace verbline::sim {

struct SpeakerPlan {
  enum class Way : std::uint8_t { fail, cancel, destroy };

  std::vector<std::size_t> sizes;
  Duration reads_after{};
  Duration gives_up_after = forever;
  Way gives_up_by = Way::destroy;
  bool flushes_early = false;  // after each message, without waiting
};

struct TalkPlan {
  SpeakerPlan opener;
  SpeakerPlan acceptor;
  Metadata metadata{};
  MailboxOptions options{};
  Duration accepts_after{};
};

class Talk : Immovable {
 public:
  Talk(std::uint32_t id, Process& home, const Endpoint&, Process& remote, TalkPlan);

  bool settled() const { return opener_.settled() && acceptor_.settled(); }
  std::size_t delivered() const { return opener_.received + acceptor_.received; }
  void check_failures_have_causes() const;
  void drop_handles();

 private:
  using Parcels = verbline::Stream<Parcel, Parcel>;

  struct Speaker {
    bool settled() const { return !peer.id() || end || gave_up || !home.running(); }

    Process& home;
    SpeakerPlan plan;
    Parcels stream{};
    Endpoint peer{};
    std::uint32_t sent = 0;
    std::uint32_t received = 0;
    bool finished = false;
    bool gave_up = false;
    std::optional<Error> end{};  // of its reading
  };

  Speaker& other(const Speaker& one) { return &one == &opener_ ? acceptor_ : opener_; }
  void begin(Speaker&, Parcels);
  void pump(Speaker&) const;
  void read(Speaker&);
  void check_end(const Speaker&);
  static void give_up(Speaker&);

  const std::uint32_t id_;
  const Metadata metadata_;
  Speaker opener_;
  Speaker acceptor_;
  Registration handler_;
  bool has_handler_in_time_ = false;  // a blocked application makes it late
  bool dropped_ = false;
};

}  // namespace verbline::sim
