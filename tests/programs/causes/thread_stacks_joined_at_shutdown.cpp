// A server saves a std::thread for each connection and joins them only at shutdown, so ended threads
// keep their stacks all run. Right answer: the guilty line piles up 80 stacks, 640 MiB of address space
// at 8 MiB each. The twin joins each when its connection ends.
#include <unistd.h>

#include <cstdio>
#include <fstream>
#include <string>
#include <thread>
#include <vector>

static long writable_bytes() {
    long pages[6];
    std::ifstream statm("/proc/self/statm");
    for (long &field : pages) statm >> field;
    return pages[5] * getpagesize();
}

static void serve(int connection) { std::string reply(2000 + connection, 'x'); }

int main(int argc, char **argv) {
    bool healthy = argc > 1 && std::string(argv[1]) == "healthy";
    long before = writable_bytes();
    std::vector<std::thread> handlers;
    for (int connection = 0; connection < 80; connection++) {
        handlers.emplace_back(serve, connection); // guilty
        usleep(20000);
        if (healthy) handlers.back().join();
    }
    long stacks = writable_bytes() - before;
    for (auto &handler : handlers)
        if (handler.joinable()) handler.join();
    std::printf("{\"bytes\": %ld}\n", stacks);
}
