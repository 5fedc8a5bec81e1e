#include "runtime/mailbox/views_at_fork.hpp"

#include <pthread.h>
#include <sys/mman.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>

#include "base/process/pages.hpp"

namespace verbline::VERBLINE_ABI::detail {

constinit thread_local const MessageBatch* ViewsAtFork::current = nullptr;

namespace {

constinit thread_local std::byte* bytes_at_fork = nullptr;

// A large message is in private memory, which the child inherits.
void copy_views() {
  const MessageBatch* batch = ViewsAtFork::current;
  if (batch == nullptr || batch->attachments != nullptr) return;
  bytes_at_fork = static_cast<std::byte*>(std::malloc(static_cast<std::size_t>(batch->end - batch->next)));
  if (bytes_at_fork != nullptr) std::copy(batch->next, batch->end, bytes_at_fork);
}

void drop_copy() { std::free(std::exchange(bytes_at_fork, nullptr)); }

void restore_views() {
  if (bytes_at_fork == nullptr) return;
  const int error = errno;
  const MessageBatch& batch = *ViewsAtFork::current;
  auto* const begin = const_cast<std::byte*>(batch.next);
  std::byte* const first_page = begin - reinterpret_cast<std::uintptr_t>(begin) % page_bytes();
  // This fails if the child has inherited the pages.
  if (mmap(first_page, static_cast<std::size_t>(batch.end - first_page), PROT_READ | PROT_WRITE,
           MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0) == first_page)
    std::copy_n(bytes_at_fork, batch.end - batch.next, begin);
  drop_copy();
  errno = error;
}

// Early, so that none of the host's own handlers can map something there first.
[[gnu::constructor(101)]] void install_view_handlers() {
  pthread_atfork(copy_views, drop_copy, restore_views);
}

}  // namespace
}  // namespace verbline::VERBLINE_ABI::detail
