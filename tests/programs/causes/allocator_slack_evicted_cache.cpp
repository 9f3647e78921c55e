// One thread fills a cache and evicts all but every 64th entry. The survivors are spread through the
// heap, so it cannot shrink. Right answer: about 230 MiB is resident but free inside malloc, held by
// the guilty line's survivors. After https://github.com/amule-org/amule/pull/1153
#include <malloc.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <fstream>
#include <map>
#include <string>

static long resident_beyond_heap() {
    long size, resident, shared;
    std::ifstream("/proc/self/statm") >> size >> resident >> shared;
    struct mallinfo2 info = mallinfo2();
    return (resident - shared) * getpagesize() - long(info.uordblks + info.hblkhd);
}

int main(int argc, char **argv) {
    long before = resident_beyond_heap();
    std::map<int, std::string> cache;
    for (int key = 0; key < 40000; key++) cache[key].assign(4000 + key % 41 * 100, 'x'); // guilty
    usleep(300000);
    for (int key = 0; key < 40000; key++)
        if (key % 64 != 63) cache.erase(key);
    if (argc > 1 && std::string(argv[1]) == "healthy") malloc_trim(0);
    for (int request = 0; request < 100; request++) {
        std::string reply = cache[request * 64 + 63] + "\n";
        usleep(22000);
    }
    std::printf("{\"bytes\": %ld}\n", std::max(0L, resident_beyond_heap() - before));
}
