/* A GPU's threads as coroutines on one CPU thread, and the parts of CUDA C++ that name them. */
#ifndef SPK_EMULATOR_THREADS_CUH
#define SPK_EMULATOR_THREADS_CUH

#include <cuda_runtime_api.h>

#include <functional>
#include <math.h>
#include <stdint.h>
#include <string.h>

#define __host__
#define __device__
#define __global__
#define __shared__ static
#define __grid_constant__
#define __launch_bounds__(...)

struct dim3 {
    uint32_t x, y, z;
    constexpr dim3(uint32_t x = 1, uint32_t y = 1, uint32_t z = 1) : x(x), y(y), z(z) {
    }
};

extern dim3 threadIdx, blockIdx, blockDim, gridDim;

namespace emulator {

/* Waits for the rest of the warp. Then `work` is called once, with every lane's `mine`. */
void meet_warp(void (*work)(void **lanes), void *mine);
/* Waits at a numbered barrier for so many threads, or with 0 for all that have not ended. */
void meet_threads(uint32_t barrier, uint32_t count);
/* The whole warp waits for another to change a word. */
void wait_while(const uint32_t *word, uint32_t value);
uint32_t lane();
uint8_t *shared_memory();

/* A copy lands only when it is waited for, so a missing wait shows. `from` is NULL for zeros. */
void start_copy(void *to, const void *from);
void commit_copies();
void land_copies(uint32_t pending_groups);

/* False if the threads of a warp or block did not all meet where they must. */
bool run_grid(dim3 grid, dim3 block, size_t shared_bytes, const std::function<void()> &kernel);

/* runtime.cu's: checks the launch against the GPU's limits, and runs or records it. */
cudaError_t launch(cudaStream_t stream, dim3 grid, dim3 block, size_t shared_bytes,
                   std::function<void()> kernel);
cudaError_t find_kernel();
void list_launch(const void *kernel, dim3 block, size_t shared_bytes, unsigned carveout);

} // namespace emulator

enum {
    cudaFuncAttributeMaxDynamicSharedMemorySize,
    cudaLaunchAttributeProgrammaticStreamSerialization,
    cudaLaunchAttributePreferredSharedMemoryCarveout,
};

struct cudaFuncAttributes {
    int ptxVersion = 121;
};

struct cudaLaunchAttribute {
    int id;
    union {
        int programmaticStreamSerializationAllowed;
        unsigned sharedMemCarveout;
    } val;
};

struct cudaLaunchConfig_t {
    dim3 gridDim;
    dim3 blockDim;
    size_t dynamicSmemBytes;
    cudaStream_t stream;
    cudaLaunchAttribute *attrs;
    unsigned numAttrs;
};

template <class Kernel> cudaError_t cudaFuncSetAttribute(Kernel, int, int) {
    return cudaSuccess;
}

template <class Kernel> cudaError_t cudaFuncGetAttributes(cudaFuncAttributes *, Kernel) {
    return emulator::find_kernel();
}

template <class Kernel, class... Arguments>
cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t *shape, Kernel kernel,
                               const Arguments &...arguments) {
    emulator::list_launch(reinterpret_cast<const void *>(kernel), shape->blockDim,
                          shape->dynamicSmemBytes, shape->attrs[1].val.sharedMemCarveout);
    return emulator::launch(shape->stream, shape->gridDim, shape->blockDim, shape->dynamicSmemBytes,
                            [=] { kernel(arguments...); });
}

#endif
