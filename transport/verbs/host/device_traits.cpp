#include "transport/verbs/host/device_traits.hpp"

#include <algorithm>

#include "transport/verbs/host/faults.hpp"
#include "transport/verbs/host/host_report.hpp"

namespace verbline::VERBLINE_ABI::detail::verbs {
namespace {

// As ibv_query_device gives them.
enum class Vendor : std::uint32_t {
  unnamed = 0,  // mana, on kernels up to 6.12 at least
  mellanox = 0x02c9,
  microsoft = 0x1414,
  chelsio = 0x1425,
  broadcom = 0x14e4,
  intel = 0x8086,
  soft_iwarp = 0x626d74,
  soft_roce = 0xffffff,
};

}  // namespace

DeviceTraits traits_of(ibv_context* context) {
  ibv_device_attr limits{};
  if (const int error = ibv_query_device(context, &limits))
    throw Failure(setup_fault("query the device", error));
  using enum Vendor;
  const auto made_by = [&](auto... vendors) { return ((Vendor{limits.vendor_id} == vendors) || ...); };
  const auto reads = [](int most) { return static_cast<std::uint8_t>(std::clamp<int>(most, 0, kMaxReads)); };
  const bool iwarp = context->device->transport_type == IBV_TRANSPORT_IWARP;
  const bool software = iwarp && is_soft_iwarp(this_host(), context->device->ibdev_path);
  // Where a wrong guess would crash or overdraw, a vendor that is not known gets the careful answer.
  return {.name = ibv_get_device_name(context->device),
          .iwarp = iwarp,
          .soft_iwarp = software || made_by(soft_iwarp),
          .soft_roce = made_by(soft_roce),
          .ignores_inline = made_by(microsoft, unnamed),
          .destroy_races_poll = !made_by(mellanox, intel, broadcom, soft_iwarp, soft_roce),
          .pins_queues = !made_by(chelsio, soft_iwarp, soft_roce),
          .claims_windows = !iwarp && (limits.device_cap_flags & IBV_DEVICE_MEM_WINDOW_TYPE_2B) != 0,
          .max_completions = static_cast<unsigned>(limits.max_cqe),
          .max_requests = static_cast<unsigned>(limits.max_qp_wr),
          .reads_served = reads(limits.max_qp_rd_atom),
          .reads_issued = reads(limits.max_qp_init_rd_atom),
          .bonded_ports = bonded_ports(this_host(), context->device->ibdev_path)};
}

}  // namespace verbline::VERBLINE_ABI::detail::verbs
