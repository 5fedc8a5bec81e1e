// What a personality says of its device, and does with memory.
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <bit>
#include <cerrno>
#include <map>
#include <mutex>

#include "checker.hpp"

namespace strict {
namespace {

// A region that only stands for a queue's ring, so that the kernel does the charging.
class Ring {
 public:
  Ring(ibv_context* context, std::size_t bytes)
      : bytes_(bytes),
        pages_(mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)),
        pd_(ibv_alloc_pd(context)),
        region_(pd_ != nullptr ? ibv_reg_mr(pd_, pages_, bytes, unsigned{IBV_ACCESS_LOCAL_WRITE}) : nullptr) {
  }
  Ring(const Ring&) = delete;
  Ring& operator=(const Ring&) = delete;
  ~Ring() {
    if (region_ != nullptr) ibv_dereg_mr(region_);
    if (pd_ != nullptr) ibv_dealloc_pd(pd_);
    munmap(pages_, bytes_);
  }

  bool pinned() const { return region_ != nullptr; }

 private:
  std::size_t bytes_;
  void* pages_;
  ibv_pd* pd_;
  ibv_mr* region_;
};

struct Rings {
  std::mutex lock;
  std::map<const void*, Ring> by_queue;
};
Rings& rings = *new Rings;  // outlives every static destructor that may still call verbs

bool pin_ring(const void* queue, ibv_context* context, std::size_t bytes) {
  if (!playing().pins_queues) return true;
  ++totals.pinned_queues;
  const std::lock_guard guard(rings.lock);
  return rings.by_queue.try_emplace(queue, context, bytes).first->second.pinned();
}

}  // namespace

// A send takes blocks of 64 bytes: 192 of headers, and then one SGE or its inline data. A receive is one SGE.
bool pin_rings(ibv_qp* qp, const ibv_qp_cap& cap) {
  constexpr std::size_t kSge = 16;
  const std::size_t blocks = (192 + std::max<std::size_t>(kSge, 4 + cap.max_inline_data) + 63) / 64;
  return pin_ring(qp, qp->context,
                  std::bit_ceil(blocks * 64 * cap.max_send_wr) + kSge * std::bit_ceil(cap.max_recv_wr));
}

void unpin_rings(const void* queue) {
  const std::lock_guard guard(rings.lock);
  rings.by_queue.erase(queue);
}

int destroy_result(int real) {
  if (!unplugged) return real;
  ++totals.failed_destroys;
  return errno = EIO;
}

extern "C" int ibv_query_device(ibv_context* context, ibv_device_attr* attributes) {
  const int error = next<decltype(ibv_query_device)>("ibv_query_device")(context, attributes);
  if (error != 0) return error;
  attributes->vendor_id = playing().vendor.value_or(attributes->vendor_id);
  attributes->max_qp_wr = std::min(attributes->max_qp_wr, playing().max_requests);
  attributes->max_cqe = playing().max_completions.value_or(attributes->max_cqe);
  return 0;
}

// The header sends every registration with an optional flag here.
extern "C" ibv_mr* ibv_reg_mr_iova2(ibv_pd* pd, void* address, size_t length, uint64_t iova,
                                    unsigned access) {
  if ((access & IBV_ACCESS_RELAXED_ORDERING) != 0) {
    if (playing().refuses_relaxed_ordering) return ++totals.refused_regions, errno = EINVAL, nullptr;
    ++totals.relaxed_regions;
  }
  return next<decltype(ibv_reg_mr_iova2)>("ibv_reg_mr_iova2")(pd, address, length, iova, access);
}

// A memfd stands in for a dma-buf, which no software device takes. The rule is that of
// ib_uverbs_reg_dmabuf_mr.
extern "C" ibv_mr* ibv_reg_dmabuf_mr(ibv_pd* pd, uint64_t offset, size_t length, uint64_t iova, int file,
                                     int access) {
  if (playing().first_device_lacks_dma_buf && std::string_view(pd->context->device->name).ends_with('0'))
    return errno = EOPNOTSUPP, nullptr;
  if (fcntl(file, F_GET_SEALS) < 0)
    return next<decltype(ibv_reg_dmabuf_mr)>("ibv_reg_dmabuf_mr")(pd, offset, length, iova, file, access);
  if ((offset - iova) % static_cast<uint64_t>(getpagesize()) != 0) return errno = EINVAL, nullptr;
  void* pages = mmap(nullptr, offset + length, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  ibv_mr* region =
      ibv_reg_mr_iova2(pd, static_cast<char*>(pages) + offset, length, iova, static_cast<unsigned>(access));
  munmap(pages, offset + length);
  return region;
}

extern "C" int ibv_destroy_cq(ibv_cq* cq) {
  unpin_rings(cq);
  ibv_comp_channel* channel = cq->channel;
  const int real = next<decltype(ibv_destroy_cq)>("ibv_destroy_cq")(cq);
  const int result = destroy_result(real);
  if (result != real && channel != nullptr) ++channel->refcnt;
  return result;
}

extern "C" ibv_cq* ibv_create_cq(ibv_context* context, int entries, void* owner, ibv_comp_channel* channel,
                                 int vector) {
  // Beyond Soft-RoCE's size the room is only claimed, so a test must not fill it.
  constexpr int kMostOfSoftRoce = 32767;
  const int real = playing().max_completions ? std::min(entries, kMostOfSoftRoce) : entries;
  ibv_cq* cq = next<decltype(ibv_create_cq)>("ibv_create_cq")(context, real, owner, channel, vector);
  if (cq != nullptr) cq->cqe = std::max(cq->cqe, entries);
  if (cq == nullptr || pin_ring(cq, context, 64 * std::bit_ceil(static_cast<std::size_t>(entries) + 1)))
    return cq;
  ibv_destroy_cq(cq);
  return errno = ENOMEM, nullptr;
}

}  // namespace strict
