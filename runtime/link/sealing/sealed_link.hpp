#pragma once

#include "runtime/crypto/frame_cipher.hpp"
#include "runtime/pool/frame_pool.hpp"
#include "runtime/wire/handshake_messages.hpp"
#include "transport/frame_queue.hpp"

namespace verbline::VERBLINE_ABI::detail {

inline constexpr std::string_view kBadTagWords =
    "a frame failed its authentication tag, so it was changed on its way";

// Stands in for a link, and posts a sealed copy of each frame there. The frame itself stays plain, for a
// replay, and is complete once it has been copied. Frames wait here while there is no room for their copies.
// It belongs to one loop, and is destroyed only when the link is retired.
class SealedLink final : public Link {
 public:
  // `sizes` are the link's own. Throws out_of_memory.
  SealedLink(FrameStores&, const std::shared_ptr<ProtectionDomain>&, std::uint32_t frame_bytes,
             const FrameSizes&);
  ~SealedLink() override;

  static FrameSizes without_tags(const FrameSizes& sizes) {
    return {sizes.frame_bytes - FrameCipher::kTagBytes, sizes.wire_bytes - FrameCipher::kTagBytes};
  }
  std::size_t frame_bytes() const { return without_tags(sizes_).frame_bytes; }

  void attach(Link& link) { link_ = &link; }
  // Whatever was posted before this call, which is the TLS handshake, goes as it is.
  void start_sealing(const LinkSecrets&);
  std::uint64_t posted() const { return posted_; }
  void on_completed();  // of the link

  // Calls use(plain bytes), unless the tag is bad.
  template <class Use>
  [[nodiscard]] bool open(Bytes sealed, Use use) {
    depth_ = link_->depth();
    if (sealed.size() > sizes_.wire_bytes) return false;
    SpareBlocks::Block plain = blocks_.take(sizes_.wire_bytes);
    const bool authentic = opener_.value().open(sealed, plain.data.get());
    if (authentic) use(Bytes(plain.data.get(), sealed.size() - FrameCipher::kTagBytes));
    blocks_.give_back(std::move(plain));
    return authentic;
  }

  // Seals next() for as long as there is room and that gives bytes, which need not outlive the following
  // call. sent(size) follows each.
  template <class Next, class Sent>
  void post_each(Next next, Sent sent) {
    if (!waiting_.empty()) return;
    send(
        [&] {
          return OutFrame{{}, next()};
        },
        [&](const OutFrame& frame) {
          ++posted_;
          sent(frame.tail.size());
        });
  }

  std::shared_ptr<ProtectionDomain> domain() const override { return link_->domain(); }
  void post_receives(std::span<const Slice> receives) override { link_->post_receives(receives); }
  void post(std::span<const OutFrame>) override;
  unsigned depth() const override { return link_->depth(); }
  void retire() override { link_->retire(); }

 private:
  static constexpr std::size_t kFramesPerDoorbell = 32;

  // A link may complete frames inside post(), and then sends no event.
  template <class Next, class Sent>
  void send(Next next, Sent sent) {
    boost::container::static_vector<OutFrame, kFramesPerDoorbell> batch;
    do {
      batch.clear();
      for (OutFrame frame = next(); size_of(frame) != 0 && batch.size() < batch.capacity(); frame = next()) {
        const std::optional<OutFrame> copy = try_copy(frame);
        if (!copy) break;
        batch.push_back(*copy);
        sent(frame);
      }
      if (!batch.empty()) link_->post({batch.data(), batch.size()});
      reclaim();
    } while (!batch.empty());
  }

  std::size_t send_some(std::span<const OutFrame>);
  std::optional<OutFrame> try_copy(const OutFrame&);
  Slice place_in_block(std::uint32_t size);
  Slice place_in_frame(std::uint32_t size);
  void reclaim();

  SpareBlocks& blocks_;
  const FrameSizes sizes_;
  Link* link_ = nullptr;
  unsigned depth_ = kFirstDepth;
  std::optional<FrameCipher> sealer_;
  std::optional<FrameCipher> opener_;
  FrameQueue waiting_;
  std::uint64_t posted_ = 0;
  std::uint64_t first_sealed_ = UINT64_MAX;

  // Where memory is pinned, copies lie side by side in frames. One is reserved, so that some always can.
  FrameStore* store_ = nullptr;
  Frame* reserve_ = nullptr;  // unless it is in use
  FrameList in_use_;
  // Elsewhere they lie in one block.
  SpareBlocks::Block block_;
  std::size_t block_used_ = 0;
};

}  // namespace verbline::VERBLINE_ABI::detail
