// Threads throw and rethrow through frames that allocate, also while unwinding.
#include "common.h"

#include <atomic>
#include <stdexcept>
#include <string>
#include <thread>
#include <vector>

struct Guard {
    ~Guard() { std::string note(200, 'x'); }
};
static void fail(int depth) {
    Guard guard;
    std::vector<int> scratch(50);
    if (depth > 0) fail(depth - 1);
    else if (depth == 0) throw std::runtime_error(std::string(100, 'e'));
}

int main() {
    std::atomic<int> caught{0};
    std::vector<std::thread> threads;
    for (int i = 0; i < 4; i++)
        threads.emplace_back([&] {
            for (int n = 0; n < 300; n++) try {
                try { fail(8); } catch (...) { std::rethrow_exception(std::current_exception()); }
            } catch (const std::runtime_error &) { caught++; }
        });
    for (auto &t : threads) t.join();
    CHECK(caught == 1200);
    operator delete(operator new(64 * MIB));
    puts("cxx_exceptions ok");
}
