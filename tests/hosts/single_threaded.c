// Counts its own threads before a step that is only safe with one, without calling unshare.
#include "common.h"

#include <dirent.h>

int main(void) {
    int threads = 0;
    churn_small(100000);
    DIR *dir = opendir("/proc/self/task");
    for (struct dirent *entry; (entry = readdir(dir));) threads += entry->d_name[0] != '.';
    closedir(dir);
    CHECK(threads == 1);
    puts("single_threaded ok");
}
