// Serves a struct with padding, arrays and an enum, for test_types.py to call. It ends when told to.
#include <cstdio>
#include <verbline/verbline.hpp>

enum class Side : std::uint8_t { buy = 1, sell = 2 };

struct Level {
  std::byte venue;
  double price;
};

struct Quote {
  char symbol[3];
  Side side;
  Level levels[2];
  bool firm;
};

int main(int argc, char** argv) {
  if (argc != 2) return 2;
  using Quotes = std::vector<Quote>;
  verbline::Runtime runtime;
  const auto service = runtime.serve<Quotes, Quotes>("turn", [](verbline::Request<Quotes, Quotes>& request) {
    for (Quote& quote : *request) {
      quote.side = quote.side == Side::buy ? Side::sell : Side::buy;
      std::swap(quote.levels[0], quote.levels[1]);
    }
    request.reply(*request);
  });
  const auto listener = runtime.listen(argv[1]);
  std::printf("listening on %s\n", listener.address().c_str());
  std::fflush(stdout);
  (void)runtime.mailbox<bool>("stop").receive(std::chrono::minutes(5));
}
