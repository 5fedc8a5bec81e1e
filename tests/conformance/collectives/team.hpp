// Runs collectives on several Communicators from one thread, and checks every element of their results.
#pragma once
#include <functional>
#include <numeric>
#include <verbline/collectives.hpp>

namespace verbline::test {

class Team {
 public:
  using Numbers = std::vector<std::int64_t>;
  // Gives the ranks time until done() holds.
  using Drive = std::function<void(const std::function<bool()>& done)>;

  explicit Team(Drive drive) : drive_(std::move(drive)) {}

  int size() const { return static_cast<int>(ranks.size()); }

  void run(const std::function<Work(Communicator&, int rank)>& begin) {
    std::vector<Work> works;
    works.reserve(ranks.size());
    for (Communicator& each : ranks) works.push_back(begin(each, each.rank()));
    drive_(
        [&] { return std::ranges::count_if(works, [](const Work& work) { return work.test(); }) == size(); });
  }

  // Gives the name of the first collective whose result is wrong, or nothing.
  std::string try_each(std::size_t count, int root) {
    const int all = size();
    const auto sum = [&](int to) {
      Numbers total(count);
      for (int from = 0; from < all; ++from)
        std::ranges::transform(total, part(from, to, count), total.begin(), std::plus());
      return total;
    };
    const auto own = [&](int rank) { return part(rank, 0, count); };
    const auto unequal = [&](int from, int to) {
      return part(from, to, (count + from + to) * ((from + to) % 3) / 2);
    };

    run([](Communicator& each, int /*rank*/) { return each.barrier(); });
    auto ours = table(own);
    run([&](Communicator& each, int rank) { return each.broadcast(ours[rank], root); });
    if (ours != table([&](int /*rank*/) { return own(root); })) return "broadcast";
    ours = table(own);
    run([&](Communicator& each, int rank) { return each.all_reduce(ours[rank]); });
    if (ours != std::vector(all, sum(0))) return "all_reduce";
    ours = table(own);
    run([&](Communicator& each, int rank) { return each.reduce(ours[rank], root); });
    if (ours != table([&](int rank) { return rank == root ? sum(0) : own(rank); })) return "reduce";

    ours = table(own);
    auto lists = std::vector(all, std::vector(all, Numbers(count)));
    run([&](Communicator& each, int rank) {
      return each.gather(ours[rank], rows<Elements>(lists[rank]), root);
    });
    if (lists[root] != ours) return "gather";
    run([&](Communicator& each, int rank) {
      return each.all_gather(ours[rank], rows<Elements>(lists[rank]));
    });
    if (lists != std::vector(all, ours)) return "all_gather";
    for (int from = 0; from < all; ++from) lists[from] = table([&](int to) { return part(from, to, count); });
    run([&](Communicator& each, int rank) {
      return each.scatter(rows<ConstElements>(lists[rank]), ours[rank], root);
    });
    if (ours != lists[root]) return "scatter";
    run([&](Communicator& each, int rank) {
      return each.reduce_scatter(rows<ConstElements>(lists[rank]), ours[rank]);
    });
    if (ours != table(sum)) return "reduce_scatter";

    auto received = lists;
    for (int rank = 0; rank < all; ++rank) {
      lists[rank] = table([&](int to) { return unequal(rank, to); });
      received[rank] = table([&](int from) { return Numbers(unequal(from, rank).size()); });
    }
    run([&](Communicator& each, int rank) {
      return each.all_to_all(rows<ConstElements>(lists[rank]), rows<Elements>(received[rank]));
    });
    for (int to = 0; to < all; ++to)
      if (received[to] != table([&](int from) { return unequal(from, to); })) return "all_to_all";
    return {};
  }

  std::vector<Communicator> ranks;

 private:
  static Numbers part(int from, int to, std::size_t count) {
    Numbers numbers(count);
    std::iota(numbers.begin(), numbers.end(),
              (std::int64_t{from + 1} * (from + 3) << 40) + (std::int64_t{to} << 24));
    return numbers;
  }

  std::vector<Numbers> table(const std::function<Numbers(int)>& of_rank) const {
    std::vector<Numbers> all;
    all.reserve(ranks.size());
    for (int rank = 0; rank < size(); ++rank) all.push_back(of_rank(rank));
    return all;
  }

  template <class Row>
  static std::vector<Row> rows(std::vector<Numbers>& list) {
    return {list.begin(), list.end()};
  }

  Drive drive_;
};

}  // namespace verbline::test
