// Runs a command on a poorer system. `wipe`: a kernel before 4.14, which refuses MADV_WIPEONFORK.
// `map`: a file system that cannot be mapped for writing. `unshare`: no new namespaces.
#include "common.h"

#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stddef.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

int main(int argc, char **argv) {
    CHECK(argc > 2);
    int no_wipe = !strcmp(argv[1], "wipe"), no_unshare = !strcmp(argv[1], "unshare");
    int refused_call = no_unshare ? -1 : no_wipe ? SYS_madvise : SYS_mmap;
    struct sock_filter rules[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, no_unshare ? SYS_unshare : -1, 3, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, refused_call, 0, 3),
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args) + (no_wipe ? 16 : 24)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, no_wipe ? MADV_WIPEONFORK : MAP_SHARED, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EINVAL),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    struct sock_fprog filter = {sizeof rules / sizeof *rules, rules};
    CHECK(!prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0));
    CHECK(!prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter));
    return execv(argv[2], argv + 2);
}
