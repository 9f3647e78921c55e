// Works and starts children in a temporary directory, which must still be empty afterwards.
#include "common.h"

#include <sys/stat.h>

int main(void) {
    CHECK(!mkdir("empty", 0700) && !chdir("empty"));
    churn_small(100000);
    CHECK(system("exit 0") == 0);
    pid_t pid = fork();
    if (!pid) exit(!malloc(100));
    CHECK(exit_code(pid) == 0);
    CHECK(!rmdir("../empty"));
    free(malloc(64 * MIB));
    puts("chdir ok");
}
