// While threads allocate, another keeps putting its own file under the highest descriptor numbers.
#include "common.h"

#include <sys/stat.h>

enum { THREADS = 2, NUMBERS = 1024 };
static int working = THREADS;

static void *work(void *argument) {
    churn_small(1500000);
    __atomic_fetch_sub(&working, 1, __ATOMIC_RELEASE);
    return argument;
}

int main(void) {
    pthread_t threads[THREADS];
    int own = open("own_file", O_RDWR | O_CREAT | O_TRUNC, 0600);
    CHECK(own >= 0);
    for (int i = 0; i < THREADS; i++) CHECK(!pthread_create(&threads[i], NULL, work, NULL));
    while (__atomic_load_n(&working, __ATOMIC_ACQUIRE))
        for (int number = NUMBERS - 2; number < NUMBERS; number++) {
            if (fcntl(number, F_GETFD) < 0) continue;
            CHECK(dup2(own, number) == number);
            usleep(20);
            CHECK(!close(number));
        }
    for (int i = 0; i < THREADS; i++) pthread_join(threads[i], NULL);
    struct stat about;
    CHECK(!fstat(own, &about) && about.st_size == 0);
    CHECK(malloc(64 * MIB));
    puts("dup2_race ok");
}
