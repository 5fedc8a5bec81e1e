// The C API's groups.
#include "c/conversions.hpp"

namespace verbline::VERBLINE_ABI::detail::c {
namespace {

static_assert(VERBLINE_BALANCE_FIRST == static_cast<int>(Balance::first));

std::vector<std::string> address_list(const char* const* addresses, std::size_t count) {
  return texts(addresses, count, "the list of addresses", "an address");
}

GroupOptions group_options(const verbline_group_options* from) {
  const verbline_group_options in = options_or(from);
  return {.balance = choice(in.balance, Balance::first, "balance", "VERBLINE_BALANCE_*"),
          .resolve_every = time_unless_zero(in.resolve_every).value_or(GroupOptions().resolve_every),
          .connect = connect_options(in.endpoints)};
}

}  // namespace

extern "C" {

verbline_status verbline_group_open(verbline_runtime* runtime, const char* const* addresses, size_t count,
                                    const verbline_group_options* options, verbline_group** result) {
  return create(result, [&] {
    return verbline_group{of(runtime).group(address_list(addresses, count), group_options(options))};
  });
}
verbline_status verbline_group_set(const verbline_group* group, const char* const* addresses, size_t count) {
  return guarded([&] { of(group).set(address_list(addresses, count)); });
}
verbline_status verbline_group_wait_ready(const verbline_group* group, size_t members, int64_t timeout) {
  return guarded([&] { of(group).wait_ready(members, Duration(timeout)); });
}
verbline_status verbline_group_members(const verbline_group* group,
                                       void (*visit)(void*, const verbline_endpoint*), void* user,
                                       size_t* count) {
  return guarded([&] {
    const std::vector<Endpoint> members = of(group).members();
    for (const Endpoint& member : members) {
      const verbline_endpoint lent{member};
      if (visit != nullptr) visit(user, &lent);
    }
    if (count != nullptr) *count = members.size();
  });
}
verbline_status verbline_group_on_change(const verbline_group* group, verbline_callback changed, void* user,
                                         verbline_registration** result) {
  return create(result, [&] {
    given(changed, "the callback");
    return verbline_registration{of(group).on_change(bound(changed, user))};
  });
}
verbline_status verbline_group_caller_open(const verbline_group* group, const char* service,
                                           verbline_type request, verbline_type reply,
                                           verbline_caller** result) {
  return create(result, [&] {
    return verbline_caller{
        Owner(Untyped::caller(of(group), text(service, "the name"), calls_of(request, reply))), request};
  });
}
void verbline_group_destroy(verbline_group* group) { delete group; }

}  // extern "C"
}  // namespace verbline::VERBLINE_ABI::detail::c
