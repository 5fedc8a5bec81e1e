// RDMA over reliable connections, set up by rdma_cm: RoCE, InfiniBand and iWARP.
//
// A link has two halves. Its Connection lives on the control thread, which does all that can block; its
// VerbsLink lives on a progress thread, which posts and polls. Tasks go one way and notices the other, never
// per frame.
#pragma once
#include <memory>

#include "transport/transport.hpp"

namespace verbline::inline VERBLINE_ABI::detail {

std::unique_ptr<Transport> make_verbs_transport(const TransportContext&);

}  // namespace verbline::detail
