// real_driver_probe LIBCUDA: asks NVIDIA's own driver for functions. It needs no GPU, and x86-64.
//
// Each line of input is a lookup: ROUTE NAME VERSION FLAGS. Each line of output is its answer:
//
//     STATUS DETAIL SYMBOL OFFSET IS_WRAPPED IS_FAITHFUL
//
// SYMBOL and OFFSET tell which function of the driver the answer leads to. An answer that lies in
// the preload is called to find that out. The driver's code is not executable meanwhile, so none of
// it runs: the jump into it faults, and the handler notes the address and the arguments.
#include "common.h"

#include <link.h>
#include <stdbool.h>
#include <ucontext.h>

#define REGISTER_COUNT 6
#define RETURNED_STATUS 999

// An IPC handle is passed by value, so it lies on the stack.
struct ipc_handle {
    uint64_t words[8];
};

static uintptr_t code_start, code_end;
static volatile struct {
    uintptr_t address, registers[REGISTER_COUNT];
    struct ipc_handle on_stack;
} entry;

static int find_drivers_code(struct dl_phdr_info *module, size_t size, void *unused) {
    for (int i = 0; strstr(module->dlpi_name, "/libcuda.so") && i < module->dlpi_phnum; i++) {
        const ElfW(Phdr) *segment = &module->dlpi_phdr[i];
        if (segment->p_type == PT_LOAD && segment->p_flags & PF_X) {
            code_start = (module->dlpi_addr + segment->p_vaddr) & -(uintptr_t)getpagesize();
            code_end = module->dlpi_addr + segment->p_vaddr + segment->p_memsz;
        }
    }
    return 0;
}

// Notes the first entry into the driver, and returns from each as a function would.
static void on_fault(int signal, siginfo_t *info, void *context) {
    static const int argument_order[] = {REG_RDI, REG_RSI, REG_RDX, REG_RCX, REG_R8, REG_R9};
    greg_t *registers = ((ucontext_t *)context)->uc_mcontext.gregs;
    uintptr_t address = registers[REG_RIP], *stack = (uintptr_t *)registers[REG_RSP];
    CHECK(address >= code_start && address < code_end);
    if (!entry.address) {
        entry.address = address;
        entry.on_stack = *(struct ipc_handle *)(stack + 1);
        for (int i = 0; i < REGISTER_COUNT; i++) entry.registers[i] = registers[argument_order[i]];
    }
    registers[REG_RAX] = RETURNED_STATUS;
    registers[REG_RIP] = stack[0];
    registers[REG_RSP] = (greg_t)(stack + 1);
}

// Calls a wrapper, and tells whether it passed the arguments on and the status back.
static bool is_faithful(void *wrapper, bool takes_ipc_handle) {
    typedef int Function(void *, void *, void *, void *, void *, void *, struct ipc_handle);
    // The arguments point to zeros, in case the wrapper reads what lies there.
    static uint64_t room[REGISTER_COUNT][32];
    struct ipc_handle handle = {{1, 2, 3, 4, 5, 6, 7, 8}};
    entry.address = 0;
    CHECK(!mprotect((void *)code_start, code_end - code_start, PROT_READ));
    int status = ((Function *)wrapper)(room[0], room[1], room[2], room[3], room[4], room[5], handle);
    CHECK(!mprotect((void *)code_start, code_end - code_start, PROT_READ | PROT_EXEC));

    struct ipc_handle passed = entry.on_stack;
    bool is_same = !takes_ipc_handle || !memcmp(&handle, &passed, sizeof handle);
    for (int i = 0; i < REGISTER_COUNT; i++) is_same &= entry.registers[i] == (uintptr_t)room[i];
    return is_same && status == RETURNED_STATUS;
}

static bool lies_in_preload(void *function) {
    Dl_info about;
    return function && dladdr(function, &about) && strstr(about.dli_fname, "libmemhook");
}

static const char *symbol_at(void *function) {
    Dl_info about;
    if (!function) return "-";
    return dladdr(function, &about) && about.dli_saddr == function ? about.dli_sname : "unexported";
}

int main(int argc, char **argv) {
    CHECK(argc == 2);
    void *driver = dlopen(argv[1], RTLD_NOW);
    CHECK(driver);
    dl_iterate_phdr(find_drivers_code, NULL);
    CHECK(code_end > code_start);
    sigaction(SIGSEGV, &(struct sigaction){.sa_sigaction = on_fault, .sa_flags = SA_SIGINFO}, NULL);

    char route[99], name[99];
    int version, flags;
    while (scanf("%98s %98s %d %d", route, name, &version, &flags) == 4) {
        void *answer = NULL;
        int status = 0, detail = -1;
        if (!strcmp(route, "dlsym")) {
            answer = dlsym(driver, name);
        } else {
            // The older cuGetProcAddress has no last argument, and ignores it.
            int (*get_address)(const char *, void **, int, uint64_t, int *) = dlsym(driver, route);
            status = get_address(name, &answer, version, flags, &detail);
        }
        bool is_wrapped = lies_in_preload(answer);
        bool is_right = !is_wrapped || is_faithful(answer, strstr(name, "IpcOpen"));
        if (is_wrapped) answer = (void *)entry.address;
        printf("%d %d %s %lx %d %d\n", status, detail, symbol_at(answer),
               answer ? (uintptr_t)answer - code_start : 0, is_wrapped, is_right);
    }
}
