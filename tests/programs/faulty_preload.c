// A libmemhook.so that records nothing, and with $CRASHES or $HANGS spoils each program whose
// command line holds that text. One that hangs first writes its pid to $PID_FILE.
#include "common.h"

static int is_named(const char *variable, int argc, char **argv) {
    for (int i = 0; getenv(variable) && i < argc; i++)
        if (strstr(argv[i], getenv(variable))) return 1;
    return 0;
}

__attribute__((constructor)) static void spoil(int argc, char **argv) {
    if (is_named("CRASHES", argc, argv)) raise(SIGSEGV);
    if (!is_named("HANGS", argc, argv)) return;
    signal(SIGABRT, SIG_IGN);
    dprintf(creat(getenv("PID_FILE"), 0600), "%d\n", getpid());
    for (;;) pause();
}
