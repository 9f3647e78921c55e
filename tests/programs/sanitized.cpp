// Holds 64 MiB, got in several ways and threads, and then makes the mistake that it is asked for.
#include "common.h"

#include <string>
#include <thread>

static int contested;

__attribute__((noinline)) static void lose_a_block() {
    void *volatile lost = malloc(12345);
    lost = nullptr;
    (void)lost;
}

int main(int count, char **words) {
    std::string mistake = count > 1 ? words[1] : "";
    void *aligned = nullptr, *grown = realloc(calloc(1, 100), 8 * MIB);
    CHECK(!posix_memalign(&aligned, 4096, 8 * MIB));
    char *array = nullptr;
    std::thread([&] { array = new char[16 * MIB]; }).join();
    void *plain = malloc(32 * MIB);  // largest
    churn_small(20000);
    free(plain), free(aligned), free(grown), delete[] array;
    puts("held 64 MiB");
    fflush(stdout);

    if (mistake == "overflow") {
        volatile char *block = (char *)malloc(10);
        block[count + 8] = 1;
    } else if (mistake == "race") {
        std::thread other([] { contested++; });
        usleep(100000);
        contested++;
        other.join();
    } else if (mistake == "leak") {
        std::thread(lose_a_block).join();
    }
}

#ifdef OWN_DEFAULTS
extern "C" const char *__asan_default_options() { return "exitcode=42"; }
#endif
