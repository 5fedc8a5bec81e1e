// What the runtime asks of verbs, shared memory, TCP and the simulator.
//
// A transport moves frames over links, reliably and in order until a link breaks. Credits, replay, deadlines
// and close belong to the runtime. A TransportWorker and its Links are used by one progress thread and never
// block it. Their calls do not throw for a runtime failure, and never call LinkEvents: events come only from
// TransportWorker::poll(), and the runtime may call any TransportWorker or Link function from inside one.
//
// When an allocation fails, TransportWorker::dial, TransportWorker::accept, Link::post, Link::read,
// Link::bind, Link::lend, Link::reaches and Link::post_receives may throw std::bad_alloc. The first two then
// leave nothing behind; after the others, retire the link. Inside TransportWorker::poll() and
// TransportWorker::arm() it breaks only the link concerned, with Cause::no_resources. Link::retire,
// ConnectRequest::reject and all destructors need no memory. LinkEvents must not throw.
#pragma once
#include <new>

#include "base/bytes.hpp"
#include "base/descriptor.hpp"
#include "base/log.hpp"
#include "verbline/error.hpp"

namespace verbline::VERBLINE_ABI::detail {

// rdma_cm's limits on private data. Received private data may be padded with zeros, beyond these limits too.
inline constexpr std::size_t kMaxHelloBytes = 56;
inline constexpr std::size_t kMaxAnswerBytes = 196;
inline constexpr std::size_t kMaxRejectionBytes = 148;

inline constexpr std::uint64_t kAlwaysDirect = 1;  // the Link::path_digest() where no proxy can exist

// A link's depth is how many receives the runtime may have posted on it, and how many frames incomplete. At
// least half that many frames can be on the wire at once. Depths are powers of two.
inline constexpr unsigned kFirstDepth = 128;
inline constexpr unsigned kMaxDepth = 16384;
// Devices serve few READs at once, so on a long path each of them grows instead.
inline constexpr unsigned kMaxReads = 16;
inline constexpr unsigned kMaxPostedReads = 48;  // the rest wait their turn in the device
inline constexpr std::size_t kFirstReadBytes = 256 << 10;
inline constexpr std::size_t kMaxReadBytes = 4 << 20;

// Why a link ended, or never came up.
enum class Cause : std::uint8_t {
  disconnected,    // the peer or its kernel ended the link
  transfer_error,  // an error completion, an asynchronous QP error or a failed post
  device_removed,
  silence,           // no answer in time
  replaced,          // replace_link(), or the peer's newer link
  nobody_listening,  // the host answered, but not the port
  no_route,          // the peer cannot be reached from here now
  unusable,          // this transport cannot serve this target at all, so a first dial need not be retried
  foreign_peer,      // what answered is not verbline
  no_resources,      // memory, descriptors or queue pairs ran out
};

struct Fault {
  Cause cause;
  Errc errc;         // what a first connect reports if this is its last fault
  std::string text;  // the cause and, where known, the fix; the runtime adds the operation and the peer
  // How a stream socket ended, if its other end did that.
  enum class Ending : std::uint8_t { other, closed, reset };
  Ending ending = Ending::other;
};

// Its text is short enough to need no allocation.
inline Fault out_of_memory_fault() noexcept {
  return {Cause::no_resources, Errc::out_of_memory, "out of memory"};
}

// The Fault that `explain` returns, if there is memory for its text.
template <class Explain>
Fault fault_or_out_of_memory(Explain explain) noexcept try {
  return explain();
} catch (const std::bad_alloc&) {
  return out_of_memory_fault();
}

enum class Access : std::uint8_t {
  frames,       // sent from and received into; never remotely accessible
  read_source,  // peers READ it; it may be mapped read-only
  read_target,  // our READs land in it
  read_both,
};

struct DmaBuf {
  int fd;
  std::uint64_t offset;
};

// One registration. Destroying it deregisters, which blocks, from any thread and at any time, even after its
// Transport.
class MemoryRegion : public Interface {
 public:
  std::uint32_t local_key = 0;
  std::uint32_t remote_key = 0;
};

// A remote key that reads part of one registration, from one link only. Its user closes it before that
// registration goes. The retirement of its link closes it too.
class MemoryWindow : public Interface {
 public:
  // From any thread; blocks briefly. Once it returns, a READ with the key breaks its link.
  virtual void close() noexcept = 0;
  virtual bool is_closed() const = 0;

  std::uint32_t remote_key = 0;
};

// A protection domain of one device. Safe from any thread. When the device goes away (once its links are
// retired) or the Transport is destroyed, the domain revokes its Pins and stays dead; a device that returns
// is a new ProtectionDomain.
class ProtectionDomain : public Interface {
 public:
  // Blocks, but holds up no other pin or unpin. Throws Error: out_of_memory gives the limit, the bytes needed
  // and how to raise it.
  virtual std::unique_ptr<MemoryRegion> pin(std::span<std::byte>, Access) = 0;
  // For memory that may be used only once, so that a quick pin matters more than the last of the bandwidth.
  virtual std::unique_ptr<MemoryRegion> pin_briefly(std::span<std::byte> memory, Access access) {
    return pin(memory, access);
  }
  virtual std::unique_ptr<MemoryRegion> pin_dma_buf(std::span<std::byte> /*memory*/, Access /*access*/,
                                                    DmaBuf /*file*/) {
    throw Error(Errc::unsupported, "this device cannot register a dma-buf");
  }
  virtual std::string device_name() const { return {}; }
  // Above 1 for a bond, where each link sends through only one of them.
  virtual unsigned ports() const { return 1; }
  // Another domain of this device, which shares no key with any other. It is the same for the same name, and
  // dies some time after its last link. Throws Error.
  virtual std::shared_ptr<ProtectionDomain> for_tenant(const std::string& /*name*/) {
    throw Error(Errc::unsupported, "this device has one protection domain");
  }
  virtual std::size_t largest_window() const { return 0; }  // 0 if the device has no memory windows
  // Over a read_target or read_both of this domain. Blocks. Null if the device has no more.
  virtual std::shared_ptr<MemoryWindow> open_window(const MemoryRegion& /*region*/, Bytes /*part*/) {
    return nullptr;
  }
  // Whether the key of a read_target lets a peer write there, as on iWARP.
  virtual bool exposes_targets() const { return false; }
  virtual bool alive() const = 0;
  // What this process may pin on all devices together; SIZE_MAX for no limit.
  virtual std::size_t pin_limit() const = 0;
};

struct Slice {
  std::byte* data = nullptr;
  std::uint32_t size = 0;  // never 0
  std::uint32_t key = 0;   // a local key of the link's ProtectionDomain, if it has one
};

// Arrives as one frame: `head`, then `tail`. Only a transport that pins nothing is given a tail.
struct OutFrame {
  Slice head;
  Bytes tail;
  // If the tail lies in a slab that Link::lend has given this key, the peer may read it there instead of
  // getting a copy. It must then stay unchanged until the peer has said that it is done with the frame.
  std::uint32_t tail_key = 0;
  std::uint32_t tail_offset = 0;
};

struct Read {
  Slice into;
  std::uint64_t remote_address = 0;
  std::uint32_t remote_key = 0;
  bool cpu_access = true;  // to `into`
};

// After on_rejected or on_broken, and from Link::retire() on, the only further event is on_retired.
class LinkEvents : public Interface {
 public:
  virtual void on_connected(Bytes answer) = 0;  // dialled links only
  virtual void on_rejected(Bytes rejection) = 0;
  // The bytes are lent for this call, and a peer may still be changing them. With a ProtectionDomain they lie
  // in the oldest posted receive, which is the runtime's again.
  virtual void on_frame(Bytes frame) = 0;
  // Likewise for a frame whose tail is still in the peer's slab.
  virtual void on_frame_with_tail(Bytes head, Bytes tail) { on_frame(pack(head, tail)); }
  virtual void on_completed() = 0;           // Link::completed() grew outside post()
  virtual void on_read(unsigned count) = 0;  // the oldest `count` READs have landed
  virtual void on_broken(Fault) = 0;
  // Nothing touches the link's memory any more, here or from the peer. The Link may be destroyed inside.
  virtual void on_retired() = 0;
};

// The dialler posts nothing before on_connected, and the acceptor sends nothing before its first on_frame.
// A link is always retired before it is destroyed.
class Link : public Interface {
 public:
  // Null for a transport that pins nothing. On a dialled link, valid from on_connected.
  virtual std::shared_ptr<ProtectionDomain> domain() const = 0;
  // Only with a ProtectionDomain. Each holds Traits::frame_bytes. They are in place before any later post()
  // leaves.
  virtual void post_receives(std::span<const Slice>) = 0;
  // Takes all the frames, with one doorbell, queueing what it has no room for. The span is not kept.
  virtual void post(std::span<const OutFrame>) = 0;
  // The same for a single frame, which a link may be able to do with less work.
  virtual void post_one(const OutFrame& frame) { post({&frame, 1}); }
  // How many of the frames posted so far, oldest first, are no longer read from. Every frame gets there
  // without further posts.
  std::uint64_t completed() const { return completed_; }

  // Valid from the first frame: what was asked for, or less if the device would not give that. Never less
  // than kFirstDepth.
  virtual unsigned depth() const { return kFirstDepth; }

  virtual bool can_read() const { return false; }  // valid from the first frame
  virtual void read(std::span<const Read> /*reads*/) {}
  // Makes the key of a window work on this link, before any later post() arrives. Once for each window.
  virtual void bind(const std::shared_ptr<MemoryWindow>& /*window*/) {}
  // Without a ProtectionDomain, a READ is a copy from a slab that the peer has lent, and its address is an
  // offset. lend() gives the slab's key for this link, or 0. Only what it reaches() may be read.
  virtual std::uint32_t lend(const std::shared_ptr<const Descriptor>& /*slab*/) { return 0; }
  virtual bool reaches(std::uint32_t /*key*/, std::uint64_t /*address*/, std::uint64_t /*size*/) {
    return true;
  }

  // Since bytes last moved, where the transport sees more than whole frames.
  virtual Duration silent_for() const { return forever; }
  // From the first frame, or from on_connected. It is the same at both ends only if they are joined directly,
  // with no proxy or address translation between them. 0: unknown.
  virtual std::uint64_t path_digest() const { return 0; }
  // Before retire(). While the result is kept the peer does not see the link end. Null if that cannot be
  // done.
  virtual std::unique_ptr<Interface> keep_open() { return nullptr; }
  // What a silence at this step of the link points to, for the runtime to add to its own fault.
  virtual std::string explain_silence() const { return {}; }

  // Ends the link in any state, without waiting for the peer. Frames already handed to the wire should still
  // arrive where that costs nothing. on_retired follows promptly.
  virtual void retire() = 0;

 protected:
  void set_completed(std::uint64_t frames) { completed_ = frames; }

 private:
  std::uint64_t completed_ = 0;
};

// What to dial or listen on. Shared memory has a name or, standing in for a plain HOST:PORT, a socket
// address.
struct Target {
  SocketAddress socket{};
  std::string name{};
  SocketAddress from{};          // to dial from; empty: the route decides
  unsigned depth = kFirstDepth;  // to dial with
  bool standby = false;          // to listen although no device serves the address yet, and wait for one
  std::string tenant{};          // in whose protection domain to dial; empty: the device's own
};

// A peer that asks to connect. It may move between threads, and is destroyed before its Transport.
// Destroying it unanswered drops the peer.
class ConnectRequest : public Interface {
 public:
  ConnectRequest(Bytes said, const SocketAddress& from, std::string from_text,
                 std::shared_ptr<ProtectionDomain> its_domain = nullptr)
      : hello(said.begin(), said.end()),
        peer(from),
        peer_text(std::move(from_text)),
        domain(std::move(its_domain)) {}

  const ByteVector hello;
  const SocketAddress peer;                  // for the allow list; 127.0.0.1 for shared memory
  const std::string peer_text;               // with the scheme
  std::shared_ptr<ProtectionDomain> domain;  // the device's own, unless it is replaced by a tenant's
  unsigned depth = kFirstDepth;              // to accept it with

  virtual void reject(Bytes rejection) = 0;  // never blocks
};

// A transport's share of one progress thread. Destroyed after its Links and before its Transport.
class TransportWorker : public Interface {
 public:
  // Failures arrive as on_broken. The runtime sets the deadline, and retires the link when it passes.
  virtual std::unique_ptr<Link> dial(const Target&, Bytes hello, LinkEvents&) = 0;
  // `receives` are posted before the peer learns that it was accepted.
  virtual std::unique_ptr<Link> accept(std::unique_ptr<ConnectRequest>, Bytes answer,
                                       std::span<const Slice> receives, LinkEvents&) = 0;
  // Delivers a bounded batch of events, fairly among links, and returns how many. Called on every pass.
  virtual std::size_t poll() = 0;
  // Called before sleeping. True: the Poller will wake for the next event, whatever is posted meanwhile.
  // False: poll again first. The next poll() ends the armed state.
  virtual bool arm() = 0;
  // Now and then: gives back what is no longer needed.
  virtual void trim() {}
};

// Destroying it, from any thread but the transport's own, frees the address and waits for a running callback.
class Acceptor : public Interface {
 public:
  virtual std::uint16_t port() const = 0;
  // Where peers can reach it now, with the port: for a wildcard, each usable address (loopback only when
  // there is no other). Empty for shared memory, and while no device serves it. From any thread, and never
  // waits for the transport's own.
  virtual std::vector<SocketAddress> addresses() const = 0;
};

struct Traits {
  Scheme scheme;
  std::uint32_t frame_bytes;       // the largest head: a multiple of 1 KiB, from 4 to 32 KiB
  std::uint32_t wire_frame_bytes;  // the largest head plus tail, a multiple of 1 KiB
  bool pins_memory;                // its links have a ProtectionDomain
  // A lone message of up to this size arrives sooner in frames than by a READ.
  std::uint32_t push_rather_than_read = 0;
  std::uint32_t slab_files = 0;  // how many slabs may hold a descriptor, for Link::lend
  bool posts_by_copy = false;    // so a doorbell costs next to nothing
};

// One for each runtime. Making it is cheap and cannot fail: threads and devices wait for first use.
class Transport : public Interface {
 public:
  using OnRequest = Function<void(std::unique_ptr<ConnectRequest>)>;

  virtual Traits traits() const = 0;
  // From any thread; may block briefly. Throws Error. `on_request` runs on the transport's own thread.
  virtual std::unique_ptr<Acceptor> listen(const Target&, OnRequest on_request) = 0;
  // Of every device that has an address. From any thread; blocks. Throws Error.
  virtual std::vector<std::shared_ptr<ProtectionDomain>> domains() { return {}; }
  // True if listening here takes the TCP port of the same number, as iWARP does.
  virtual bool takes_tcp_port(const Target& /*target*/) { return false; }
  // On the progress thread. A Watcher should only note what is ready, for TransportWorker::poll() to act on.
  // The runtime calls Poller::wait() to sleep and every few milliseconds; TransportWorker::poll() may call
  // wait(kAtOnce) itself.
  virtual std::unique_ptr<TransportWorker> make_worker(Poller&) = 0;
};

// All of it outlives the Transport.
struct TransportContext {
  const Config& config;
  Platform& platform;
  Log& log;
};

// Only runtime/runtime.cpp calls these.
std::unique_ptr<Transport> make_shm_transport(const TransportContext&);
std::unique_ptr<Transport> make_verbs_transport(const TransportContext&);
std::unique_ptr<Transport> make_tcp_transport(const TransportContext&);

}  // namespace verbline::VERBLINE_ABI::detail
