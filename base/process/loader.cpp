#include "base/process/loader.hpp"

#include <link.h>
#include <sys/auxv.h>
#include <unwind.h>

#include <cstdint>
#include <span>

namespace verbline::VERBLINE_ABI::detail {
namespace {

struct LoaderSearch {
  std::uintptr_t code = 0;
  std::size_t code_bytes = 0;
  bool is_on_stack = false;
};

// dladdr() would be shorter, but it takes the lock in question.
int find_code_of_loader(dl_phdr_info* object, std::size_t /*size*/, void* data) {
  if (object->dlpi_addr == 0 || object->dlpi_addr != getauxval(AT_BASE)) return 0;
  for (const auto& segment : std::span(object->dlpi_phdr, object->dlpi_phnum)) {
    if (segment.p_type == PT_LOAD && (segment.p_flags & PF_X) != 0)
      *static_cast<LoaderSearch*>(data) = {object->dlpi_addr + segment.p_vaddr, segment.p_memsz};
  }
  return 1;
}

_Unwind_Reason_Code look_at_frame(_Unwind_Context* frame, void* data) {
  auto& search = *static_cast<LoaderSearch*>(data);
  search.is_on_stack = _Unwind_GetIP(frame) - search.code < search.code_bytes;
  return search.is_on_stack ? _URC_END_OF_STACK : _URC_NO_REASON;
}

}  // namespace

// No call tells who holds that lock, so this looks for the loader's code on the stack.
bool is_called_by_loader() {
  LoaderSearch search;
  dl_iterate_phdr(find_code_of_loader, &search);
  _Unwind_Backtrace(look_at_frame, &search);
  return search.is_on_stack;
}

}  // namespace verbline::VERBLINE_ABI::detail
