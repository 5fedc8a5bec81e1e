#include "transport/verbs/host/rdma_core.hpp"

#include <dlfcn.h>

#include <atomic>
#include <memory>
#include <tuple>

#include "base/descriptor.hpp"

namespace verbline::VERBLINE_ABI::detail::verbs {

#ifdef VERBLINE_LINK_RDMA_CORE

std::string open_rdma_core() { return {}; }

const RdmaCore& rdma_core() {
#define VERBLINE_ADDRESS(name) &::name,
  static constexpr RdmaCore kLinked{VERBLINE_EACH_RDMA_FUNCTION(VERBLINE_ADDRESS)};
#undef VERBLINE_ADDRESS
  return kLinked;
}

bool rdma_core_is_linked() { return true; }

#else

namespace {

// It has no lock, since a plug-in's constructor may want it while another thread waits for the loader.
constinit std::atomic<const RdmaCore*> opened{nullptr};

}  // namespace

// What the program has put in front of the library, as with LD_PRELOAD, comes first.
std::string open_rdma_core() {
  if (opened.load(std::memory_order_acquire) != nullptr) return {};
  const Opening opening;
  void* const library = dlopen("librdmacm.so.1", RTLD_NOW | RTLD_LOCAL);  // which brings libibverbs
  if (library == nullptr) return dlerror();  // NOLINT(concurrency-mt-unsafe): glibc keeps it for each thread
  auto functions = std::make_unique<RdmaCore>();
  const char* missing = nullptr;
  const auto find = [&]<class Pointer>(Pointer& pointer, const char* name) {
    void* const in_front = dlsym(RTLD_DEFAULT, name);
    pointer = reinterpret_cast<Pointer>(in_front != nullptr ? in_front : dlsym(library, name));
    if (pointer == nullptr) missing = name;
  };
#define VERBLINE_FIND(name) find(functions->name, #name);
  VERBLINE_EACH_RDMA_FUNCTION(VERBLINE_FIND)
#undef VERBLINE_FIND
  if (missing != nullptr) return std::string("it is older than version 35, and lacks ") + missing;
  const RdmaCore* none = nullptr;
  if (opened.compare_exchange_strong(none, functions.get())) std::ignore = functions.release();
  return {};
}

const RdmaCore& rdma_core() {
  (void)open_rdma_core();
  return *opened.load(std::memory_order_acquire);
}

bool rdma_core_is_linked() { return false; }

#endif

}  // namespace verbline::VERBLINE_ABI::detail::verbs
