/* Runs a grid block by block and a block warp by warp. A thread runs until it has to meet others.
 */
#include "threads.cuh"

#include <deque>
#include <dlfcn.h>
#include <gnu/lib-names.h>
#include <memory>
#include <setjmp.h>
#include <ucontext.h>

dim3 threadIdx, blockIdx, blockDim, gridDim;

namespace emulator {
namespace {

constexpr size_t stack_bytes = 64 * 1024 + 320; /* uneven, so that stacks share no cache sets */

enum class Waiting {
    warp,
    word,
    nothing
};

struct Copy {
    void *to;
    const void *from;
    uint32_t group;
};

struct Thread {
    jmp_buf context;
    std::unique_ptr<char[]> stack;
    dim3 index;
    Waiting waiting;
    void (*work)(void **);
    void *argument;
    const uint32_t *word;
    uint32_t value;
    std::deque<Copy> copies;
    uint32_t groups;
};

Thread threads[1024];
Thread *current;
jmp_buf scheduler;
const std::function<void()> *running;
alignas(1024) uint8_t shared[227 * 1024];

struct Meeting {
    uint32_t arrived;
    uint32_t round;
} meetings[16];
uint32_t live_threads;

/* libc's own functions, since those of a sanitizer or of _FORTIFY_SOURCE forbid a change of stack.
 */
void *const libc = dlopen(LIBC_SO, RTLD_LAZY | RTLD_NOLOAD);
const auto save_context = reinterpret_cast<int (*)(jmp_buf)>(dlsym(libc, "_setjmp"));
const auto load_context = reinterpret_cast<void (*)(jmp_buf, int)>(dlsym(libc, "_longjmp"));

/* The compiler does not know that a call here returns twice, so the frame must be its own. */
[[gnu::noinline]] void change_stack(jmp_buf from, jmp_buf to) {
    if (!save_context(from)) {
        load_context(to, 1);
        __builtin_unreachable();
    }
}

void pause(Waiting waiting) {
    current->waiting = waiting;
    change_stack(current->context, scheduler);
}

void thread_main() {
    for (;;) {
        pause(Waiting::nothing);
        (*running)();
    }
}

[[gnu::noinline]] void make_thread(Thread &thread) {
    ucontext_t context;
    thread.stack.reset(new char[stack_bytes]);
    getcontext(&context);
    context.uc_stack = {thread.stack.get(), 0, stack_bytes};
    makecontext(&context, thread_main, 0);
    current = &thread;
    if (!save_context(scheduler)) {
        setcontext(&context);
        __builtin_unreachable();
    }
}

void resume(Thread &thread) {
    current = &thread;
    threadIdx = thread.index;
    change_stack(scheduler, thread.context);
}

/* Until the warp ends, or waits for another. */
bool run_warp(Thread *warp) {
    for (;;) {
        void *arguments[32];
        for (int lane = 0; lane < 32; lane++) {
            resume(warp[lane]);
            arguments[lane] = warp[lane].argument;
        }
        for (int lane = 1; lane < 32; lane++) {
            if (warp[lane].waiting != warp->waiting ||
                (warp->waiting == Waiting::warp && warp[lane].work != warp->work)) {
                return false;
            }
        }
        if (warp->waiting != Waiting::warp) {
            return true;
        }
        warp->work(arguments);
    }
}

/* Warps go in either order by turns, so that a missing barrier shows whichever way it points. */
bool run_block(uint32_t warps, bool backwards) {
    live_threads = 32 * warps;
    for (bool first = true, moved = true; moved; first = false) {
        moved = false;
        for (uint32_t turn = 0; turn < warps; turn++) {
            Thread *warp = &threads[32 * (backwards ? warps - 1 - turn : turn)];
            if (!first && (warp->waiting == Waiting::nothing || *warp->word == warp->value)) {
                continue;
            }
            if (!run_warp(warp)) {
                return false;
            }
            moved = true;
            live_threads -= warp->waiting == Waiting::nothing ? 32 : 0;
            if (meetings[0].arrived == live_threads) {
                meetings[0] = {0, meetings[0].round + 1};
            }
        }
    }
    return live_threads == 0;
}

dim3 index_in(dim3 shape, uint64_t number) {
    return dim3(number % shape.x, number / shape.x % shape.y, number / shape.x / shape.y);
}

} // namespace

void meet_warp(void (*work)(void **), void *mine) {
    current->work = work;
    current->argument = mine;
    pause(Waiting::warp);
}

void wait_while(const uint32_t *word, uint32_t value) {
    current->word = word;
    current->value = value;
    pause(Waiting::word);
}

void meet_threads(uint32_t barrier, uint32_t count) {
    Meeting &meeting = meetings[barrier];
    uint32_t round = meeting.round;
    if (++meeting.arrived == count) {
        meeting = {0, round + 1};
    }
    wait_while(&meeting.round, round);
}

uint32_t lane() {
    return (current - threads) % 32;
}

uint8_t *shared_memory() {
    return shared;
}

void start_copy(void *to, const void *from) {
    memset(to, 0xFF, 16);
    current->copies.push_back({to, from, current->groups});
}

void commit_copies() {
    current->groups++;
}

void land_copies(uint32_t pending_groups) {
    static const uint8_t zeros[16] = {};
    std::deque<Copy> &copies = current->copies;
    for (; !copies.empty() && copies.front().group + pending_groups < current->groups;
         copies.pop_front()) {
        memcpy(copies.front().to, copies.front().from ? copies.front().from : zeros, 16);
    }
}

bool run_grid(dim3 grid, dim3 block, size_t shared_bytes, const std::function<void()> &kernel) {
    uint32_t count = block.x * block.y * block.z;
    memset(meetings, 0, sizeof meetings);
    gridDim = grid;
    blockDim = block;
    running = &kernel;
    for (uint32_t number = 0; number < count; number++) {
        if (!threads[number].stack) {
            make_thread(threads[number]);
        }
        threads[number].index = index_in(block, number);
        threads[number].copies.clear();
        threads[number].groups = 0;
    }
    for (uint64_t number = 0; number < uint64_t(grid.x) * grid.y * grid.z; number++) {
        blockIdx = index_in(grid, number);
        memset(shared, 0xFF, shared_bytes);
        if (!run_block(count / 32, number % 2)) {
            for (Thread &thread : threads) {
                thread.stack.reset();
            }
            return false;
        }
    }
    return true;
}

} // namespace emulator
