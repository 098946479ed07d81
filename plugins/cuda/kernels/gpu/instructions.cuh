/* Every instruction that the kernels need beyond plain CUDA C++. The tests put a file of the same
 * name in its place, which runs the kernels on a CPU. A pair is two F16 in a word, the first low.
 */
#ifndef SPK_CUDA_INSTRUCTIONS_CUH
#define SPK_CUDA_INSTRUCTIONS_CUH

#include <cuda_fp16.h>
#include <cuda_runtime.h>

#include <stdint.h>

#define DEVICE __device__ __forceinline__

DEVICE __half2 as_half2(uint32_t pair) {
    return reinterpret_cast<__half2 &>(pair);
}

DEVICE uint32_t as_pair(__half2 halves) {
    return reinterpret_cast<uint32_t &>(halves);
}

DEVICE uint32_t pair_of(float low, float high) {
    return as_pair(__floats2half2_rn(low, high));
}

DEVICE float2 pair_floats(uint32_t pair) {
    return __half22float2(as_half2(pair));
}

DEVICE uint32_t pair_low(uint32_t pair) {
    return as_pair(__low2half2(as_half2(pair)));
}

DEVICE uint32_t pair_high(uint32_t pair) {
    return as_pair(__high2half2(as_half2(pair)));
}

DEVICE uint32_t pair_subtract(uint32_t a, uint32_t b) {
    return as_pair(__hsub2_rn(as_half2(a), as_half2(b)));
}

DEVICE uint32_t pair_multiply(uint32_t a, uint32_t b) {
    return as_pair(__hmul2_rn(as_half2(a), as_half2(b)));
}

DEVICE uint32_t pair_multiply_add(uint32_t a, uint32_t b, uint32_t c) {
    return as_pair(__hfma2(as_half2(a), as_half2(b), as_half2(c)));
}

/* (bits & mask) | rest. Left to itself, the compiler spends two instructions on two constants. */
DEVICE uint32_t mask_into(uint32_t bits, uint32_t mask, uint32_t rest) {
    uint32_t result;
    asm("lop3.b32 %0, %1, %2, %3, 0xEA;" : "=r"(result) : "r"(bits), "r"(mask), "r"(rest));
    return result;
}

/* The bits of `ones` where the mask has ones, and elsewhere those of `zeros`. */
DEVICE uint32_t choose_bits(uint32_t mask, uint32_t ones, uint32_t zeros) {
    uint32_t result;
    asm("lop3.b32 %0, %1, %2, %3, 0xE2;" : "=r"(result) : "r"(ones), "r"(mask), "r"(zeros));
    return result;
}

DEVICE float power_of_two(float exponent) {
    float result;
    asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(exponent));
    return result;
}

DEVICE float reciprocal(float value) {
    float result;
    asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(value));
    return result;
}

DEVICE uint64_t nanoseconds_now() {
    uint64_t time;
    asm volatile("mov.u64 %0, %globaltimer;" : "=l"(time));
    return time;
}

/* These three are for pinned memory that the host uses while the kernel runs. */
DEVICE void release_to_host(uint64_t *word, uint64_t value) {
    asm volatile("st.release.sys.u64 [%0], %1;" ::"l"(word), "l"(value) : "memory");
}

DEVICE uint64_t acquire_from_host(const uint64_t *word) {
    uint64_t value;
    asm volatile("ld.acquire.sys.u64 %0, [%1];" : "=l"(value) : "l"(word) : "memory");
    return value;
}

DEVICE float load_from_host(const float *address) {
    float value;
    asm volatile("ld.relaxed.sys.f32 %0, [%1];" : "=f"(value) : "l"(address) : "memory");
    return value;
}

/* Programmatic dependent launch. Where there is none, kernels simply run one after another. */
DEVICE void release_successor() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.launch_dependents;");
#endif
}

DEVICE void await_predecessors() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

/* Counts a block in, and returns how many came before. With a __syncthreads on either side, what
 * those wrote is then visible to this one. */
DEVICE uint32_t arrive(uint32_t *count) {
    uint32_t before;
    asm volatile("atom.acq_rel.gpu.global.add.u32 %0, [%1], 1;"
                 : "=r"(before)
                 : "l"(count)
                 : "memory");
    return before;
}

/* Waits until a count is not zero. What came before that arrival is then visible. */
DEVICE void await_arrival(const uint32_t *count) {
    asm volatile("{ .reg .pred zero; .reg .u32 seen;\n"
                 "again: ld.acquire.gpu.global.u32 seen, [%0]; setp.eq.u32 zero, seen, 0;\n"
                 "@zero bra again; }" ::"l"(count)
                 : "memory");
}

/* An address that was kept as a number. */
DEVICE const uint8_t *global_address(uint64_t number) {
    return static_cast<const uint8_t *>(__cvta_global_to_generic(number));
}

/* Weights that are read once, and so should not displace activations from L1. */
DEVICE uint4 load_once(const uint4 *address) {
    uint4 value;
    asm volatile("ld.global.nc.L1::no_allocate.v4.u32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(value.x), "=r"(value.y), "=r"(value.z), "=r"(value.w)
                 : "l"(address));
    return value;
}

/* The assembler sinks a load whose result is not needed until a loop's next pass to the loop's end,
 * where it hides no latency. This loop never runs, but no load moves past it. */
DEVICE void issue_loads(uint32_t never_zero) {
    asm volatile("{ .reg .pred zero; setp.eq.u32 zero, %0, 0;\n"
                 "again: @zero nanosleep.u32 0; @zero bra.uni again; }" ::"r"(never_zero)
                 : "memory");
}

/* A whole warp asks for a range to be brought into L2. Both ends are multiples of 16. */
DEVICE void prefetch_range(const uint8_t *start, uint32_t bytes, uint32_t lane) {
#if __CUDA_ARCH__ >= 900
    if (lane == 0) {
        asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(start), "r"(bytes));
    }
#else
    for (uint32_t offset = lane * 64; offset < bytes; offset += 32 * 64) {
        asm volatile("prefetch.global.L2 [%0];" ::"l"(start + offset));
    }
#endif
}

/* The block's dynamic shared memory. */
DEVICE uint8_t *shared_memory() {
    extern __shared__ __align__(1024) uint8_t memory[];
    return memory;
}

DEVICE uint32_t shared_address(const void *pointer) {
    return static_cast<uint32_t>(__cvta_generic_to_shared(pointer));
}

/* Starts a copy of 16 bytes into shared memory, or of zeros unless `real`. */
DEVICE void copy_start(void *to, const void *from, bool real) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared_address(to)),
                 "l"(from), "r"(real ? 16 : 0)
                 : "memory");
}

DEVICE void copy_commit() {
    asm volatile("cp.async.commit_group;" ::: "memory");
}

/* Waits for all but this thread's latest groups of copies. */
template <int Pending> DEVICE void copy_wait() {
    asm volatile("cp.async.wait_group %0;" ::"n"(Pending) : "memory");
}

/* As __syncthreads, for some of a block's warps or for those that come to it by different paths.
 * `bar.sync` would promise that the whole block runs one and the same instruction. */
template <int Barrier = 1> DEVICE void meet_threads(uint32_t threads) {
    asm volatile("barrier.sync %0, %1;" ::"n"(Barrier), "r"(threads) : "memory");
}

/* Four 8 x 8 matrices of F16. Lanes 8i to 8i + 7 give the rows of matrix i. */
DEVICE uint4 load_matrices(const void *row) {
    uint4 value;
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(value.x), "=r"(value.y), "=r"(value.z), "=r"(value.w)
                 : "r"(shared_address(row))
                 : "memory");
    return value;
}

DEVICE uint4 load_matrices_transposed(const void *row) {
    uint4 value;
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(value.x), "=r"(value.y), "=r"(value.z), "=r"(value.w)
                 : "r"(shared_address(row))
                 : "memory");
    return value;
}

/* sums[16 x 8] += a[16 x 16] b[16 x 8], in the fragments of mma.m16n8k16. */
DEVICE void multiply(float (&sums)[4], const uint4 &a, uint32_t b0, uint32_t b1) {
    asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, "
        "{%8, %9}, {%0, %1, %2, %3};"
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
        : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b0), "r"(b1));
}

#if SPK_CUDA_FP4

/* sums[16 x 8] += a[16 x 64] b[64 x 8] in E2M1, with an E4M3 scale for each 16 along the 64. Lane
 * 4g gives those of row g and column g, lane 4g + 1 those of row g + 8. */
DEVICE void multiply_fp4(float (&sums)[4], const uint4 &a, uint2 b, uint32_t a_scales,
                         uint32_t b_scales) {
    asm("mma.sync.aligned.kind::mxf4nvf4.block_scale.scale_vec::4X.m16n8k64.row.col.f32.e2m1.e2m1"
        ".f32.ue4m3 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3}, %10, {0, 0}, "
        "%11, {0, 0};"
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
        : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b.x), "r"(b.y), "r"(a_scales), "r"(b_scales));
}

#endif

#if SPK_CUDA_WARPGROUPS

/* A barrier in shared memory. A phase ends with so many arrivals, and the bytes that it expects. */
DEVICE void barrier_start(uint64_t *barrier, uint32_t arrivals) {
    asm volatile("mbarrier.init.shared.b64 [%0], %1;\n"
                 "fence.proxy.async.shared::cta;" ::"r"(shared_address(barrier)),
                 "r"(arrivals)
                 : "memory");
}

DEVICE void barrier_arrive(uint64_t *barrier) {
    asm volatile("mbarrier.arrive.shared.b64 _, [%0];" ::"r"(shared_address(barrier)) : "memory");
}

/* Waits for the end of the phase of this parity. */
DEVICE void barrier_wait(uint64_t *barrier, uint32_t parity) {
    asm volatile("{ .reg .pred done;\n"
                 "again: mbarrier.try_wait.parity.shared.b64 done, [%0], %1;\n"
                 "@!done bra again; }" ::"r"(shared_address(barrier)),
                 "r"(parity)
                 : "memory");
}

/* Has the copy engine bring a range to shared memory, and the barrier's phase wait for it. L2
 * evicts a range first if it is read `once`. */
DEVICE void bulk_copy(void *to, const void *from, uint32_t bytes, uint64_t *barrier,
                      bool once = false) {
    if (once) {
        asm volatile("{ .reg .b64 policy; createpolicy.fractional.L2::evict_first.b64 policy;\n"
                     "mbarrier.expect_tx.shared.b64 [%3], %2;\n"
                     "cp.async.bulk.shared::cta.global.mbarrier::complete_tx::bytes.L2::cache_hint "
                     "[%0], [%1], %2, [%3], policy; }" ::"r"(shared_address(to)),
                     "l"(from), "r"(bytes), "r"(shared_address(barrier))
                     : "memory");
        return;
    }
    asm volatile(
        "mbarrier.expect_tx.shared.b64 [%3], %2;\n"
        "cp.async.bulk.shared::cta.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::"r"(
            shared_address(to)),
        "l"(from), "r"(bytes), "r"(shared_address(barrier))
        : "memory");
}

/* The lane, as a value that the compiler keeps instead of reading it again, slowly, in a loop. */
DEVICE uint32_t held_lane() {
    return __shfl_sync(0xFFFFFFFF, threadIdx.x % 32, threadIdx.x % 32);
}

/* Arrives once this thread's copies have landed, and does not wait for that. */
DEVICE void barrier_arrive_with_copies(uint64_t *barrier) {
    asm volatile("cp.async.mbarrier.arrive.noinc.shared.b64 [%0];" ::"r"(shared_address(barrier))
                 : "memory");
}

DEVICE void warpgroup_begin() {
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
}

DEVICE void warpgroup_commit() {
    asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

template <int Pending> DEVICE void warpgroup_wait() {
    asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(Pending) : "memory");
}

template <int Count> DEVICE void give_registers() {
    asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(Count));
}

template <int Count> DEVICE void take_registers() {
    asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(Count));
}

/* Keeps the compiler from moving work on a register across this point. */
DEVICE void pin(float &value) {
    asm volatile("" : "+f"(value)::"memory");
}

DEVICE void pin(uint4 &value) {
    asm volatile("" : "+r"(value.x), "+r"(value.y), "+r"(value.z), "+r"(value.w)::"memory");
}

#define SUMS(n) "+f"(sums[n][0]), "+f"(sums[n][1]), "+f"(sums[n][2]), "+f"(sums[n][3])

#define FIRST_16 "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15"
#define FIRST_32                                                                                   \
    FIRST_16 ", %16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31"

/* Starts 2, 4, 8 or 16 `multiply`s of each of four warps. `b` is swizzled rows of 128 bytes,
 * aligned to 1024, and `offset` the bytes before the first row's 16 columns. */
template <int Groups, int Held>
DEVICE void warpgroup_multiply(float (&sums)[Held][4], const uint4 &a, const void *b,
                               uint32_t offset) {
    uint64_t descriptor =
        0x4000004000000000ULL | (((shared_address(b) >> 4 & 0x3FFF) | 0x10000) + offset / 16);
    if constexpr (Groups == 2) {
        asm volatile("wgmma.mma_async.sync.aligned.m64n16k16.f32.f16.f16 "
                     "{%0, %1, %2, %3, %4, %5, %6, %7}, {%8, %9, %10, %11}, %12, 1, 1, 1, 0;"
                     : SUMS(0), SUMS(1)
                     : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "l"(descriptor));
    } else if constexpr (Groups == 4) {
        asm volatile("wgmma.mma_async.sync.aligned.m64n32k16.f32.f16.f16 {" FIRST_16
                     "}, {%16, %17, %18, %19}, %20, 1, 1, 1, 0;"
                     : SUMS(0), SUMS(1), SUMS(2), SUMS(3)
                     : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "l"(descriptor));
    } else if constexpr (Groups == 8) {
        asm volatile("wgmma.mma_async.sync.aligned.m64n64k16.f32.f16.f16 {" FIRST_32
                     "}, {%32, %33, %34, %35}, %36, 1, 1, 1, 0;"
                     : SUMS(0), SUMS(1), SUMS(2), SUMS(3), SUMS(4), SUMS(5), SUMS(6), SUMS(7)
                     : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "l"(descriptor));
    } else {
        asm volatile(
            "wgmma.mma_async.sync.aligned.m64n128k16.f32.f16.f16 {" FIRST_32 ", "
            "%32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47, "
            "%48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63"
            "}, {%64, %65, %66, %67}, %68, 1, 1, 1, 0;"
            : SUMS(0), SUMS(1), SUMS(2), SUMS(3), SUMS(4), SUMS(5), SUMS(6), SUMS(7), SUMS(8),
              SUMS(9), SUMS(10), SUMS(11), SUMS(12), SUMS(13), SUMS(14), SUMS(15)
            : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "l"(descriptor));
    }
}

#undef FIRST_16
#undef FIRST_32
#undef SUMS
#endif

#endif
