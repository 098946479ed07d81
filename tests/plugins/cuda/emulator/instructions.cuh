/* The GPU's instructions and intrinsics, after the PTX manual, in place of kernels/gpu/. */
#ifndef SPK_EMULATOR_INSTRUCTIONS_CUH
#define SPK_EMULATOR_INSTRUCTIONS_CUH

#include "threads.cuh"

#include "support/half.h"

#include <chrono>
#include <numeric>
#include <sched.h>
#include <stdlib.h>
#include <utility>

#ifdef __F16C__
#include <x86intrin.h>
#define half_to_float _cvtsh_ss
#define float_to_half(value) _cvtss_sh(value, 0)
#else
#define half_to_float spk_half_to_float
#define float_to_half spk_float_to_half
#endif

#define DEVICE inline
#define __expf expf
#define __popc __builtin_popcount
#define __ffs __builtin_ffs
#define __float_as_uint spk_float_to_bits
#define __uint_as_float spk_bits_to_float
#define __ldcg __ldg
#define __ldca __ldg
#define held_lane emulator::lane

struct alignas(8) uint2 {
    uint32_t x, y;
};
struct alignas(16) uint4 {
    uint32_t x, y, z, w;
};
struct alignas(8) float2 {
    float x, y;
};
struct alignas(16) float4 {
    float x, y, z, w;
};

inline float reciprocal(float value) {
    return 1 / value;
}

[[gnu::noinline]] inline float __fadd_rn(float one, float other) {
    return one + other;
}

inline float rsqrtf(float value) {
    return 1 / sqrtf(value);
}

template <class Value> Value __ldg(const Value *address) {
    return *address;
}

template <class Value> Value atomicAdd(Value *address, Value value) {
    return (*address += value) - value;
}

template <class Value> Value atomicExch(Value *address, Value value) {
    return std::exchange(*address, value);
}

inline uint32_t __byte_perm(uint32_t low, uint32_t high, uint32_t choice) {
    uint64_t bytes = uint64_t(high) << 32 | low;
    auto pick = [&](int index) {
        return uint32_t(bytes >> (choice >> 4 * index & 7) * 8 & 255) << 8 * index;
    };
    return pick(0) | pick(1) | pick(2) | pick(3);
}

/* Every lane's value, until the warp next meets. */
template <class Value> const Value *share(Value mine) {
    static Value values[32];
    emulator::meet_warp(
        [](void **lanes) {
            for (int lane = 0; lane < 32; lane++) {
                values[lane] = *static_cast<Value *>(lanes[lane]);
            }
        },
        &mine);
    return values;
}

inline void __syncthreads() {
    emulator::meet_threads(0, 0);
}

template <int Barrier = 1> void meet_threads(uint32_t count) {
    emulator::meet_threads(Barrier, count);
}

inline void __syncwarp() {
    share(0);
}

template <class Value> Value __shfl_sync(uint32_t, Value value, int lane) {
    return share(value)[lane];
}

template <class Value> Value __shfl_xor_sync(uint32_t, Value value, int distance) {
    return share(value)[emulator::lane() ^ distance];
}

inline uint32_t __ballot_sync(uint32_t, bool vote) {
    const bool *votes = share(vote);
    uint32_t bits = 0;
    for (int lane = 0; lane < 32; lane++) {
        bits |= uint32_t(votes[lane]) << lane;
    }
    return bits;
}

inline uint32_t __reduce_max_sync(uint32_t, uint32_t value) {
    const uint32_t *values = share(value);
    for (int lane = 0; lane < 32; lane++) {
        value = values[lane] > value ? values[lane] : value;
    }
    return value;
}

inline uint32_t pair_of(float low, float high) {
    return float_to_half(low) | uint32_t(float_to_half(high)) << 16;
}

inline float2 pair_floats(uint32_t pair) {
    return {half_to_float(uint16_t(pair)), half_to_float(uint16_t(pair >> 16))};
}

inline uint32_t pair_low(uint32_t pair) {
    return (pair & 0xFFFF) * 0x10001;
}

inline uint32_t pair_high(uint32_t pair) {
    return pair_low(pair >> 16);
}

[[gnu::noinline]] inline uint32_t pair_multiply_add(uint32_t a, uint32_t b, uint32_t c) {
    return pair_of(pair_floats(a).x * pair_floats(b).x + pair_floats(c).x,
                   pair_floats(a).y * pair_floats(b).y + pair_floats(c).y);
}

inline uint32_t pair_subtract(uint32_t a, uint32_t b) {
    return pair_multiply_add(b, 0xBC00BC00, a);
}

inline uint32_t pair_multiply(uint32_t a, uint32_t b) {
    return pair_multiply_add(a, b, 0x80008000);
}

inline uint32_t mask_into(uint32_t bits, uint32_t mask, uint32_t rest) {
    return (bits & mask) | rest;
}

inline uint32_t choose_bits(uint32_t mask, uint32_t ones, uint32_t zeros) {
    return (ones & mask) | (zeros & ~mask);
}

inline float power_of_two(float exponent) {
    return exp2f(exponent);
}

inline uint64_t nanoseconds_now() {
    static const char *const speed = getenv("EMULATED_CLOCK");
    static const auto start = std::chrono::steady_clock::now();
    auto passed = std::chrono::nanoseconds(std::chrono::steady_clock::now() - start);
    return 1 + passed.count() * (speed ? strtoull(speed, NULL, 10) : 1);
}

inline void __threadfence_system() {
    __atomic_thread_fence(__ATOMIC_SEQ_CST);
}

inline void release_to_host(uint64_t *word, uint64_t value) {
    __atomic_store_n(word, value, __ATOMIC_RELEASE);
}

/* The GPU that polls is a thread, and the host's may want its core. */
inline uint64_t acquire_from_host(const uint64_t *word) {
    sched_yield();
    return __atomic_load_n(word, __ATOMIC_ACQUIRE);
}

inline float load_from_host(const float *address) {
    return *address;
}

inline void release_successor() {
}

inline void await_predecessors() {
}

inline uint32_t arrive(uint32_t *count) {
    return (*count)++;
}

/* Blocks run in order, so one that had to wait would do so for ever. */
inline void await_arrival(const uint32_t *count) {
    if (*count == 0) {
        __builtin_trap();
    }
}

inline const uint8_t *global_address(uint64_t number) {
    return reinterpret_cast<const uint8_t *>(number);
}

inline uint4 load_once(const uint4 *address) {
    return *address;
}

inline void issue_loads(uint32_t) {
}

/* Touches both ends, so that a range beyond its buffer faults. */
inline void prefetch_range(const volatile uint8_t *start, uint32_t bytes, uint32_t) {
    if ((uintptr_t(start) | bytes) % 16 != 0) {
        __builtin_trap();
    }
    (void)(start[0] + start[bytes - 1]);
}

using emulator::shared_memory;

inline void copy_start(void *to, const void *from, bool real) {
    emulator::start_copy(to, real ? from : NULL);
}

inline void copy_commit() {
    emulator::commit_copies();
}

template <int Pending> void copy_wait() {
    emulator::land_copies(Pending);
}

struct Barrier {
    uint16_t arrivals;
    uint16_t arrived;
    uint32_t phase;
};

inline void barrier_start(uint64_t *barrier, uint32_t arrivals) {
    *reinterpret_cast<Barrier *>(barrier) = {uint16_t(arrivals), 0, 0};
}

inline void barrier_arrive(uint64_t *barrier) {
    Barrier &state = *reinterpret_cast<Barrier *>(barrier);
    state.arrived = (state.arrived + 1) % state.arrivals;
    state.phase ^= state.arrived == 0;
}

inline void barrier_arrive_with_copies(uint64_t *barrier) {
    copy_commit();
    copy_wait<0>();
    barrier_arrive(barrier);
}

inline void barrier_wait(uint64_t *barrier, uint32_t parity) {
    emulator::wait_while(&reinterpret_cast<Barrier *>(barrier)->phase, parity);
}

/* It lands at once, so one that overwrites too soon shows. */
inline void bulk_copy(void *to, const void *from, uint32_t bytes, uint64_t *, bool = false) {
    if ((uintptr_t(to) | uintptr_t(from) | bytes) % 16 != 0) {
        __builtin_trap();
    }
    memcpy(to, from, bytes);
}

template <bool Transposed> uint4 read_matrices(const void *row) {
    struct Row {
        uint16_t halves[8];
    };
    const Row *rows = share(*static_cast<const Row *>(row));
    uint32_t g = emulator::lane() / 4;
    uint32_t t = emulator::lane() % 4;
    auto pair = [&](const Row *matrix) {
        return Transposed ? matrix[2 * t].halves[g] | uint32_t(matrix[2 * t + 1].halves[g]) << 16
                          : matrix[g].halves[2 * t] | uint32_t(matrix[g].halves[2 * t + 1]) << 16;
    };
    return {pair(rows), pair(rows + 8), pair(rows + 16), pair(rows + 24)};
}

inline uint4 load_matrices(const void *row) {
    return read_matrices<false>(row);
}

inline uint4 load_matrices_transposed(const void *row) {
    return read_matrices<true>(row);
}

/* A lane's part of so many mma.m16n8k16 that share `a`. */
struct Fragments {
    float (*sums)[4];
    uint4 a;
    const uint2 *b;
    int count;
};

[[gnu::optimize("O3")]] inline void multiply_fragments(void **lanes) {
    auto of = [&](int lane) -> Fragments & { return *static_cast<Fragments *>(lanes[lane]); };
    float2 a[16][8];
    for (int lane = 0; lane < 32; lane++) {
        a[lane / 4][lane % 4] = pair_floats(of(lane).a.x);
        a[lane / 4 + 8][lane % 4] = pair_floats(of(lane).a.y);
        a[lane / 4][lane % 4 + 4] = pair_floats(of(lane).a.z);
        a[lane / 4 + 8][lane % 4 + 4] = pair_floats(of(lane).a.w);
    }
    for (int group = 0; group < of(0).count; group++) {
        float b[16][8];
        for (int item = 0; item < 64; item++) {
            uint2 both = of(item % 32).b[group];
            float2 pair = pair_floats(item < 32 ? both.x : both.y);
            b[item / 32 * 8 + item % 4 * 2][item % 32 / 4] = pair.x;
            b[item / 32 * 8 + item % 4 * 2 + 1][item % 32 / 4] = pair.y;
        }
        for (int row = 0; row < 16; row++) {
            float sums[8] = {};
            for (int k = 0; k < 8; k++) {
                for (int column = 0; column < 8; column++) {
                    sums[column] +=
                        a[row][k].x * b[2 * k][column] + a[row][k].y * b[2 * k + 1][column];
                }
            }
            for (int column = 0; column < 8; column++) {
                of(row % 8 * 4 + column / 2).sums[group][row / 8 * 2 + column % 2] += sums[column];
            }
        }
    }
}

inline void multiply(float (&sums)[4], const uint4 &a, uint32_t b0, uint32_t b1) {
    uint2 b = {b0, b1};
    Fragments mine = {&sums, a, &b, 1};
    emulator::meet_warp(multiply_fragments, &mine);
}

struct Fp4Fragments {
    float *sums;
    uint32_t words[6]; /* a, then b */
    uint32_t scales[2];
};

inline float fp4_element(uint32_t word, uint32_t scales, int k) {
    static const float sizes[] = {0, 0.5, 1, 1.5, 2, 3, 4, 6};
    uint32_t code = word >> k % 8 * 4;
    int byte = scales >> k / 16 * 8 & 255;
    float scale = byte < 8 ? ldexpf(byte, -9) : ldexpf(8 + byte % 8, byte / 8 - 10);
    return (code & 8 ? -scale : scale) * sizes[code & 7];
}

inline void multiply_fp4_fragments(void **lanes) {
    auto of = [&](int lane) -> Fp4Fragments & { return *static_cast<Fp4Fragments *>(lanes[lane]); };
    /* With EMULATED_OTHER_FP4, a's scales come from other lanes than the kernel expects. */
    static const int swap = getenv("EMULATED_OTHER_FP4") != NULL;
    float a[16][64];
    float b[8][64];
    for (int item = 0; item < 8 * 64; item++) {
        int g = item / 64;
        int k = item % 64;
        const Fp4Fragments &own = of(4 * g + k / 8 % 4);
        a[g][k] = fp4_element(own.words[k / 32 * 2], of(4 * g + swap).scales[0], k);
        a[g + 8][k] = fp4_element(own.words[k / 32 * 2 + 1], of(4 * g + !swap).scales[0], k);
        b[g][k] = fp4_element(own.words[4 + k / 32], of(4 * g).scales[1], k);
    }
    for (int row = 0; row < 16; row++) {
        for (int column = 0; column < 8; column++) {
            of(row % 8 * 4 + column / 2).sums[row / 8 * 2 + column % 2] +=
                std::inner_product(a[row], a[row] + 64, b[column], 0.0F);
        }
    }
}

inline void multiply_fp4(float (&sums)[4], const uint4 &a, uint2 b, uint32_t a_scales,
                         uint32_t b_scales) {
    Fp4Fragments mine = {sums, {a.x, a.y, a.z, a.w, b.x, b.y}, {a_scales, b_scales}};
    emulator::meet_warp(multiply_fp4_fragments, &mine);
}

inline void warpgroup_begin() {
}

inline void warpgroup_commit() {
}

template <int> void warpgroup_wait() {
}

template <class Value> void pin(Value &) {
}

template <int> void give_registers() {
}

template <int> void take_registers() {
}

template <int Groups, int Held>
void warpgroup_multiply(float (&sums)[Held][4], const uint4 &a, const void *b, uint32_t offset) {
    auto pair = [&](uint32_t row, uint32_t index) {
        uintptr_t address = uintptr_t(b) + offset + row * 128 + index * 4;
        return *reinterpret_cast<const uint32_t *>(address ^ (address >> 7 & 7) << 4);
    };
    uint2 pairs[16];
    for (uint32_t group = 0, lane = emulator::lane(); group < Groups; group++) {
        pairs[group] = {pair(8 * group + lane / 4, lane % 4),
                        pair(8 * group + lane / 4, lane % 4 + 4)};
    }
    Fragments mine = {sums, a, pairs, Groups};
    emulator::meet_warp(multiply_fragments, &mine);
}

#endif
