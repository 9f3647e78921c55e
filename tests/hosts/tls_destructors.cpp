// Allocates in a thread_local destructor and in every round of a pthread key destructor.
#include "common.h"

#include <thread>

static pthread_key_t key;
static void *kept[5];
struct Local {
    ~Local() { kept[0] = malloc(32 * MIB); }
};
static void key_destructor(void *value) {
    intptr_t round = (intptr_t)value;
    kept[round] = malloc(8 * MIB);
    if (round < 4) pthread_setspecific(key, (void *)(round + 1));
}

int main() {
    CHECK(!pthread_key_create(&key, key_destructor));
    for (int i = 0; i < 20; i++) {
        std::thread([] {
            thread_local Local local;
            pthread_setspecific(key, (void *)1);
        }).join();
        for (void *&block : kept) {
            CHECK(block);
            free(block);
            block = nullptr;
        }
    }
    puts("tls_destructors ok");
}
