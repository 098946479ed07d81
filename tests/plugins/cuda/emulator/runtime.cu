/* The runtime of an imaginary GPU, whose work is done by the time that it is queued. Its memory
 * starts as NaNs and ends at a guard page. The environment describes it:
 *   EMULATED_UNIFIED      it is like a GB10: it shares the host's memory, and gives blocks 99 KB
 *   EMULATED_REFUSALS=N   its first N contexts fail for lack of memory
 *   EMULATED_NO_CODE      the plugin was built for another GPU
 *   EMULATED_NO_LOCKS     it cannot register the host's memory
 *   EMULATED_LAUNCHES=N   it fails for good after N launches
 *   EMULATED_CLOCK=N      its clock runs N times as fast as the host's
 *   EMULATED_LIST=FILE    it adds a line to the file for each launch */
#include "threads.cuh"

#include <dlfcn.h>
#include <map>
#include <mutex>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>
#include <vector>

struct emulated_graph {
    std::vector<std::function<void()>> launches;
};

struct emulated_stream {
    emulated_graph *capture;
};

namespace {

constexpr size_t total_bytes = size_t(4) << 30;

std::mutex lock;
std::map<void *, size_t> allocations;
size_t used_bytes;
long contexts;
long launches;
cudaError_t fault;

long setting(const char *name, long otherwise) {
    const char *text = getenv(name);
    return text ? strtol(text, NULL, 10) : otherwise;
}

size_t shared_limit() {
    return setting("EMULATED_UNIFIED", 0) ? 99 * 1024 : 227 * 1024;
}

size_t whole_pages(size_t bytes) {
    size_t page = getpagesize();
    return (bytes + page - 1) / page * page;
}

void run(dim3 grid, dim3 block, size_t shared_bytes, const std::function<void()> &kernel) {
    std::lock_guard<std::mutex> held(lock);
    if (fault == cudaSuccess && (launches++ == setting("EMULATED_LAUNCHES", -1) ||
                                 !emulator::run_grid(grid, block, shared_bytes, kernel))) {
        fault = cudaErrorLaunchFailure;
    }
}

} // namespace

cudaError_t emulator::launch(cudaStream_t stream, dim3 grid, dim3 block, size_t shared_bytes,
                             std::function<void()> kernel) {
    uint32_t threads = block.x * block.y * block.z;
    if (threads == 0 || threads > 1024 || threads % 32 != 0 || shared_bytes > shared_limit() ||
        grid.x == 0 || grid.y - 1 >= 65535 || grid.z - 1 >= 65535) {
        return cudaErrorInvalidConfiguration;
    }
    if (stream->capture) {
        stream->capture->launches.push_back([=] { run(grid, block, shared_bytes, kernel); });
    } else {
        run(grid, block, shared_bytes, kernel);
    }
    return cudaSuccess;
}

/* The kernel's address within the plugin, its threads, its dynamic shared memory and its carveout.
 */
void emulator::list_launch(const void *kernel, dim3 block, size_t shared_bytes, unsigned carveout) {
    const char *path = getenv("EMULATED_LIST");
    Dl_info plugin;
    if (FILE *list = path && dladdr(kernel, &plugin) ? fopen(path, "a") : NULL) {
        fprintf(list, "%zu %u %zu %u\n", uintptr_t(kernel) - uintptr_t(plugin.dli_fbase),
                block.x * block.y * block.z, shared_bytes, carveout);
        fclose(list);
    }
}

cudaError_t emulator::find_kernel() {
    return setting("EMULATED_NO_CODE", 0) ? cudaErrorNoKernelImageForDevice : cudaSuccess;
}

const char *cudaGetErrorString(cudaError_t error) {
    return error == cudaErrorLaunchFailure ? "unspecified launch failure" : "invalid request";
}

cudaError_t cudaGetLastError(void) {
    return fault;
}

cudaError_t cudaGetDeviceCount(int *count) {
    *count = 1;
    return cudaSuccess;
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp *properties, int) {
    *properties = {
        "Emulated GPU",        12,       1, 4, int(setting("EMULATED_UNIFIED", 0)), shared_limit(),
        shared_limit() + 1024, 256 << 10};
    return cudaSuccess;
}

cudaError_t cudaSetDevice(int) {
    std::lock_guard<std::mutex> held(lock);
    return contexts++ < setting("EMULATED_REFUSALS", 0) ? cudaErrorMemoryAllocation : cudaSuccess;
}

cudaError_t cudaMemGetInfo(size_t *available, size_t *total) {
    *available = total_bytes - used_bytes;
    *total = total_bytes;
    return cudaSuccess;
}

cudaError_t cudaMalloc(void **memory, size_t bytes) {
    std::lock_guard<std::mutex> held(lock);
    if (bytes > total_bytes - used_bytes) {
        return cudaErrorMemoryAllocation;
    }
    bytes = (bytes + 15) / 16 * 16;
    size_t mapped = whole_pages(bytes);
    void *base = mmap(NULL, mapped + getpagesize(), PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (base == MAP_FAILED || mprotect(base, mapped, PROT_READ | PROT_WRITE) != 0) {
        return cudaErrorMemoryAllocation;
    }
    *memory = memset(static_cast<char *>(base) + mapped - bytes, 0xFF, bytes);
    allocations[*memory] = bytes;
    used_bytes += bytes;
    return cudaSuccess;
}

cudaError_t cudaFree(void *memory) {
    std::lock_guard<std::mutex> held(lock);
    if (memory) {
        size_t bytes = allocations.at(memory);
        munmap(static_cast<char *>(memory) + bytes - whole_pages(bytes),
               whole_pages(bytes) + getpagesize());
        allocations.erase(memory);
        used_bytes -= bytes;
    }
    return cudaSuccess;
}

cudaError_t cudaHostAlloc(void **memory, size_t bytes, unsigned) {
    return cudaMalloc(memory, bytes);
}

cudaError_t cudaFreeHost(void *memory) {
    return cudaFree(memory);
}

cudaError_t cudaHostRegister(void *, size_t, unsigned) {
    return setting("EMULATED_NO_LOCKS", 0) ? cudaErrorInvalidConfiguration : cudaSuccess;
}

cudaError_t cudaHostUnregister(void *) {
    return cudaSuccess;
}

cudaError_t cudaHostGetDevicePointer(void **mapped, void *memory, unsigned) {
    *mapped = memory;
    return cudaSuccess;
}

cudaError_t cudaMemcpy(void *to, const void *from, size_t bytes, int) {
    if (bytes > 0) {
        memcpy(to, from, bytes);
    }
    return cudaSuccess;
}

cudaError_t cudaMemcpyAsync(void *to, const void *from, size_t bytes, int kind, cudaStream_t) {
    return cudaMemcpy(to, from, bytes, kind);
}

cudaError_t cudaMemsetAsync(void *to, int value, size_t bytes, cudaStream_t) {
    memset(to, value, bytes);
    return cudaSuccess;
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t *stream, unsigned) {
    *stream = new emulated_stream();
    return cudaSuccess;
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
    delete stream;
    return cudaSuccess;
}

cudaError_t cudaStreamQuery(cudaStream_t) {
    return fault;
}

cudaError_t cudaStreamSynchronize(cudaStream_t) {
    return fault;
}

cudaError_t cudaStreamWaitEvent(cudaStream_t, cudaEvent_t, unsigned) {
    return cudaSuccess;
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, int) {
    stream->capture = new emulated_graph();
    return cudaSuccess;
}

cudaError_t cudaStreamIsCapturing(cudaStream_t stream, cudaStreamCaptureStatus *status) {
    *status = stream->capture ? cudaStreamCaptureStatusActive : cudaStreamCaptureStatusNone;
    return cudaSuccess;
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t *graph) {
    *graph = stream->capture;
    stream->capture = NULL;
    return cudaSuccess;
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t *event, unsigned flags) {
    return cudaStreamCreateWithFlags(event, flags);
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
    return cudaStreamDestroy(event);
}

cudaError_t cudaEventRecord(cudaEvent_t, cudaStream_t) {
    return cudaSuccess;
}

cudaError_t cudaEventQuery(cudaEvent_t) {
    return fault;
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
    return cudaEventQuery(event);
}

cudaError_t cudaGraphInstantiate(cudaGraphExec_t *made, cudaGraph_t graph, unsigned long long) {
    *made = new emulated_graph(*graph);
    return cudaSuccess;
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t graph, cudaStream_t) {
    for (const auto &launch : graph->launches) {
        launch();
    }
    return cudaSuccess;
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
    delete graph;
    return cudaSuccess;
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t graph) {
    return cudaGraphDestroy(graph);
}
