#pragma once
#include "tests/conformance/fixture.hpp"

namespace verbline::test {

// Real threads and one real transport. "rdma" needs an address of its device in VERBLINE_TEST_HOST.
std::unique_ptr<Fixture> make_host_fixture(const std::string& scheme);

// A HOST:PORT on loopback where nothing listens, and that no other test process will pick.
std::string fresh_loopback_address();

}  // namespace verbline::test
