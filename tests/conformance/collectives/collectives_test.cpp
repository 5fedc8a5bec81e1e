#include <cmath>
#include <deque>

#include "tests/conformance/collectives/team.hpp"
#include "tests/conformance/world.hpp"

namespace verbline::test {
namespace {

struct Job : World {
  explicit Job(int size = 3) {
    for (int rank = 0; rank < size; ++rank) {
      runtimes.push_back(runtime("rank " + std::to_string(rank)));
      addresses.push_back(listeners.emplace_back(runtimes.back().listen(fresh_address())).address());
    }
    for (int rank = 0; rank < size; ++rank) team.ranks.emplace_back(runtimes[rank], "job", rank, addresses);
  }

  // Gives the errors of those that fail.
  std::vector<Failure> outcomes_of(const std::vector<Work>& works) {
    std::vector<Failure> failures;
    REQUIRE(eventually([&] {
      failures.clear();
      return std::ranges::count_if(works, [&](const Work& work) {
               try {
                 return work.test();
               } catch (const Error& error) {
                 failures.emplace_back(error);
                 return true;
               }
             }) == std::ssize(works);
    }));
    return failures;
  }

  template <class T>
  T reduced(Reduction reduction, DataType type, const std::vector<T>& of_each) {
    std::vector<std::vector<T>> values;
    values.reserve(of_each.size());
    for (const T& each : of_each) values.emplace_back(37, each);  // whole blocks, and a rest
    team.run([&](Communicator& each, int rank) {
      return each.all_reduce({values[rank].data(), 37, type}, reduction);
    });
    CHECK(std::ranges::equal(std::as_bytes(std::span(values.front()).first(1)),
                             std::as_bytes(std::span(values.back()).last(1))));
    return values[0][0];
  }

  std::deque<Runtime> runtimes;
  std::vector<Listener> listeners;
  std::vector<std::string> addresses;
  Team team{[this](const std::function<bool()>& done) { REQUIRE(eventually(done)); }};
};

TEST_CASE("every collective is right for any number of ranks and elements") {
  for (const int size : {1, 2, 4}) {
    Job job(size);
    for (const Number count : {Number{0}, Number{1}, Number{5}, Number{4081}, job.thinned(200'000)})
      CHECK_MESSAGE(job.team.try_each(count, static_cast<int>(count) % size) == "", size, " ranks, ", count);
  }
}

TEST_CASE_FIXTURE(Job,
                  "collectives go on through broken links, and their floats have the same bits each time") {
  std::vector<float> first;
  for (int run = 0; run < 3; ++run) {
    std::vector<std::vector<float>> values(3, std::vector<float>(thinned(300'000)));
    for (std::size_t at = 0; at < 3 * values[0].size(); ++at)
      values[at % 3][at / 3] = std::tan(static_cast<float>(at));
    team.run([&](Communicator& each, int rank) {
      Work work = each.all_reduce(values[rank]);
      for (const Endpoint& peer : runtimes[rank].endpoints())
        if (rank < run) peer.replace_link();
      return work;
    });
    if (run == 0) first = values[0];
    CHECK((values == std::vector(3, first)));
  }
}

TEST_CASE_FIXTURE(Job, "reductions wrap integers, round 16-bit floats to even, and keep a NaN") {
  using enum Reduction;
  CHECK(reduced<std::int8_t>(sum, DataType::int8, {100, 100, 100}) == 44);
  CHECK(reduced<std::uint16_t>(product, DataType::uint16, {65535, 65535, 3}) == 3);
  CHECK(reduced<std::int32_t>(min, DataType::int32, {4, -7, 2}) == -7);
  CHECK(reduced<std::int64_t>(bit_xor, DataType::int64, {1, 3, -1}) == -3);
  CHECK(reduced<std::uint8_t>(sum, DataType::boolean, {1, 0, 1}) == 1);
  CHECK(reduced<double>(average, DataType::float64, {1, 2, 6}) == 3);
  CHECK(std::isnan(reduced<float>(max, DataType::float32, {1, NAN, 2})));
  CHECK(reduced<std::complex<float>>(product, DataType::complex64, {{0, 1}, {0, 1}, {2, 0}}).real() == -2);
  CHECK(reduced<std::uint16_t>(sum, DataType::float16, {0x3c00, 0x1000, 0}) == 0x3c00);
  CHECK(reduced<std::uint16_t>(sum, DataType::float16, {0x3c01, 0x1000, 0}) == 0x3c02);
  CHECK(reduced<std::uint16_t>(sum, DataType::float16, {0x03ff, 0x0002, 0x8003}) == 0x03fe);
  CHECK(reduced<std::uint16_t>(sum, DataType::float16, {0x7bff, 0x7bff, 0xbc00}) == 0x7c00);
  CHECK(reduced<std::uint16_t>(sum, DataType::bfloat16, {0x3f81, 0x3b80, 0}) == 0x3f82);
  std::vector<float> floats(3);
  std::vector<std::int8_t> integers(3);
  CHECK_THROWS_WITH_AS((void)team.ranks[0].all_reduce(integers, average), doctest::Contains("int8"), Error);
  CHECK_THROWS_WITH_AS((void)team.ranks[0].all_reduce(floats, bit_or), doctest::Contains("float32"), Error);
  CHECK(team.try_each(1, 0) == "");
}

TEST_CASE_FIXTURE(Job, "ranks that disagree all fail, and are told on what") {
  std::vector<std::vector<float>> floats(3, std::vector<float>(50'000));
  std::vector<std::int32_t> integers(50'000);
  std::vector<Work> works;
  works.reserve(3);
  for (int rank = 0; rank < 2; ++rank) works.push_back(team.ranks[rank].broadcast(floats[rank], 0));
  Communicator& last = team.ranks[2];
  SUBCASE("the operation") { works.push_back(last.barrier()); }
  SUBCASE("the size") { works.push_back(last.broadcast(std::span(floats[2]).first(3), 0)); }
  SUBCASE("the type") { works.push_back(last.broadcast(integers, 0)); }
  SUBCASE("the root") { works.push_back(last.broadcast(floats[2], 2)); }
  const std::vector<Failure> failures = outcomes_of(works);
  CHECK(failures.size() == 3);
  for (const Failure& failure : failures) {
    CHECK(failure == Errc::bad_config);
    CHECK_MESSAGE(failure.mentions("broadcast of 50000 float32 with root 0"), failure);
  }
}

TEST_CASE_FIXTURE(Job, "a rank whose list of addresses differs fails all, before any data has moved") {
  std::vector<std::string> other = addresses;
  std::string words;
  SUBCASE("in its order") {
    std::swap(other[0], other[1]);
    words = "the same list";
  }
  SUBCASE("in its length") {
    other.push_back(other.back());
    words = "rank 2 counts 4 ranks";
  }
  std::vector<Communicator> ranks;
  std::vector<Work> works;
  for (int rank = 0; rank < 3; ++rank)
    works.push_back(
        ranks.emplace_back(runtimes[rank], "next", rank, rank == 2 ? other : addresses).barrier());
  const std::vector<Failure> failures = outcomes_of(works);
  CHECK(failures.size() == 3);
  for (const Failure& failure : failures) CHECK_MESSAGE(failure.mentions(words), failure);
}

TEST_CASE_FIXTURE(Job, "an output may be the input that is meant for another rank") {
  using Part = std::vector<int>;
  const std::size_t count = thinned(200'000);
  std::vector<std::array<Part, 3>> parts(3);
  for (int from = 0; from < 3; ++from)
    for (int to = 0; to < 3; ++to) parts[from][to].assign(count, 10 * from + to);
  const auto inputs = [&](int rank) {
    return std::vector<ConstElements>(parts[rank].begin(), parts[rank].end());
  };
  SUBCASE("reduce_scatter") {
    team.run([&](Communicator& each, int rank) {
      return each.reduce_scatter(inputs(rank), parts[rank][(rank + 1) % 3]);
    });
    for (int rank = 0; rank < 3; ++rank) CHECK((parts[rank][(rank + 1) % 3] == Part(count, 30 + 3 * rank)));
  }
  SUBCASE("all_to_all") {
    team.run([&](Communicator& each, int rank) {
      return each.all_to_all(inputs(rank), std::vector<Elements>(parts[rank].rbegin(), parts[rank].rend()));
    });
    for (int to = 0; to < 3; ++to)
      for (int from = 0; from < 3; ++from) CHECK((parts[to][2 - from] == Part(count, 10 * from + to)));
  }
}

TEST_CASE_FIXTURE(Job, "a receive of another type than was sent fails") {
  const std::array<std::int32_t, 1> sent{1};
  std::array<float, 1> got{};
  std::vector<Work> works;
  works.push_back(team.ranks[0].send(sent, 1));
  works.push_back(team.ranks[1].receive(got, 0));
  CHECK(outcomes_of(works).at(0).mentions("sent int32"));
}

TEST_CASE_FIXTURE(Job, "the last rank is named if it never joins") {
  Runtime hasty = runtime("hasty", {[](Config& config) { config.connect_timeout = 300ms; }});
  Communicator alone(hasty, "next", 0, std::span(addresses).first(2));
  std::vector<Work> works;
  works.push_back(alone.barrier());
  CHECK(outcomes_of(works).at(0).mentions("rank 1 did not join"));
}

TEST_CASE_FIXTURE(Job, "a rank that joins after another has aborted and gone learns why") {
  Communicator(runtimes[0], "next", 0, std::span(addresses).first(2)).abort("bad input");
  Communicator late(runtimes[1], "next", 1, std::span(addresses).first(2));
  std::vector<Work> works;
  works.push_back(late.barrier());
  CHECK(outcomes_of(works).at(0).mentions("bad input"));
}

TEST_CASE_FIXTURE(Job, "a rank that leaves before its credit has come back makes nobody report a loss") {
  REQUIRE(team.try_each(1, 0) == "");
  std::vector<float> values(10);
  std::vector<Work> works;
  works.push_back(team.ranks[0].send(values, 1));
  REQUIRE(outcomes_of(works).empty());
  works.push_back(team.ranks[1].receive(values, 0));
  REQUIRE(outcomes_of(works).empty());
  works.clear();
  team.ranks.clear();
  for (Runtime& each : runtimes) CHECK_FALSE(each.shutdown());
}

TEST_CASE_FIXTURE(Job, "a rank that goes fails the others' collective by its name") {
  REQUIRE(team.try_each(1, 0) == "");
  std::vector<Work> works;
  works.push_back(team.ranks[0].barrier());
  works.push_back(team.ranks[2].barrier());
  SUBCASE("it leaves") { const Communicator left = std::move(team.ranks[1]); }
  SUBCASE("it aborts") { team.ranks[1].abort("a reason"); }
  SUBCASE("its runtime ends") { runtimes[1].shutdown(0s); }
  const std::vector<Failure> failures = outcomes_of(works);
  CHECK(failures.size() == 2);
  for (const Failure& failure : failures) CHECK_MESSAGE(failure.mentions("rank 1 "), failure);
  CHECK_THROWS_AS((void)team.ranks[0].barrier(), Error);
}

TEST_CASE_FIXTURE(Job, "tagged messages keep their order, and one that nobody takes holds nothing else up") {
  const std::vector<std::int64_t> large(300'000, 7);
  std::vector<std::int64_t> its_copy(large.size());
  const std::array<std::array<int, 1>, 3> sent{{{1}, {2}, {3}}};
  std::array<std::array<int, 1>, 3> got{};
  std::vector<Work> works;
  works.push_back(team.ranks[0].send(large, 1, 5));
  works.push_back(team.ranks[0].send(sent[0], 1, 5));
  works.push_back(team.ranks[0].send(sent[1], 1, -6));
  works.push_back(team.ranks[2].send(sent[2], 1, 8));
  REQUIRE(team.try_each(10, 1) == "");
  works.push_back(team.ranks[1].receive(got[2], Communicator::kAnyRank, 8));
  works.push_back(team.ranks[1].receive(got[1], 0, -6));
  works.push_back(team.ranks[1].receive(its_copy, 0, 5));
  works.push_back(team.ranks[1].receive(got[0], 0, 5));
  CHECK(outcomes_of(works).empty());
  CHECK(works[4].source() == 2);
  CHECK((got == sent && its_copy == large));
}

}  // namespace
}  // namespace verbline::test
