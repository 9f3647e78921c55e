// Built with -O2 and no frame pointers. Its blocks come through the standard library, inlined code,
// a realigned frame, a thread and a range.
#include "common.h"

#include <alloca.h>
#include <thread>
#include <vector>

namespace store {
using Table = std::vector<char>;

static inline void widen(Table &table) {
    table.resize(48 * MIB);  // widened
}

__attribute__((noinline)) void load(Table &table, int extra) {
    alignas(64) volatile char aligned[64];
    volatile char *variable = static_cast<char *>(alloca(extra));
    aligned[0] = variable[0] = 1;
    widen(table);
    variable[1] = aligned[0];
}
}  // namespace store

int main(int argc, char **) {
    auto push = reinterpret_cast<void (*)(const char *)>(dlsym(RTLD_DEFAULT, "memhook_range_push"));
    auto pop = reinterpret_cast<void (*)()>(dlsym(RTLD_DEFAULT, "memhook_range_pop"));
    store::Table table;
    push("loading");
    store::load(table, 100 * argc);
    pop();
    std::thread(malloc, 16 * MIB).join();  // started
    return table[5];
}
