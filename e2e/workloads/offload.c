// `offload device|transfer|host` is bound by that, `offload recorded` runs a command buffer, and `offload two` a second kernel. It prints `spent KERNEL NANOSECONDS` by its own clock.
#define CL_TARGET_OPENCL_VERSION 300
#define CL_ENABLE_BETA_EXTENSIONS
#define CL_USE_DEPRECATED_OPENCL_1_2_APIS
#include "spin.h"

#include <CL/cl.h>
#include <CL/cl_ext.h>

static const char *SOURCE =
    "kernel void iterate(global float *values, int rounds) {\n"
    "  float value = values[get_global_id(0)];\n"
    "  for (int round = 0; round < rounds; round++) value = sqrt(value * value + 0.5f);\n"
    "  values[get_global_id(0)] = value;\n"
    "}\n"
    "kernel void halve(global float *values, int rounds) { values[get_global_id(0)] /= 2; }\n";
enum { ITEMS = 4096, LARGE = 32 << 20 };
static cl_command_queue queues[2];
static cl_kernel kernel;

#define CHECK(call) if ((call) != CL_SUCCESS) exit(dprintf(2, "line %d failed\n", __LINE__))

static long long wall_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000000LL + now.tv_nsec;
}

OWN_FRAME long long launch(int rounds) {
    size_t items = ITEMS;
    CHECK(clSetKernelArg(kernel, 1, sizeof rounds, &rounds));
    long long began = wall_ns();
    CHECK(clEnqueueNDRangeKernel(queues[0], kernel, 1, NULL, &items, NULL, 0, NULL, NULL)); // Each launch.
    CHECK(clFinish(queues[0]));
    return wall_ns() - began;
}

// It keeps an event of its own, which must stay its own to wait for and release.
OWN_FRAME void upload(cl_mem buffer, const void *data, size_t size) {
    cl_event event;
    CHECK(clEnqueueWriteBuffer(queues[1], buffer, CL_FALSE, 0, size, data, 0, NULL, &event));
    CHECK(clWaitForEvents(1, &event));
    CHECK(clReleaseEvent(event));
}

OWN_FRAME int replay(cl_platform_id platform) {
#define EXTENSION(name) ((name##_fn)clGetExtensionFunctionAddressForPlatform(platform, #name))
    size_t items = ITEMS;
    cl_command_buffer_khr commands = EXTENSION(clCreateCommandBufferKHR)(1, queues, NULL, NULL);
    CHECK(EXTENSION(clCommandNDRangeKernelKHR)(commands, NULL, NULL, kernel, 1, NULL, &items, NULL, 0, NULL, NULL, NULL));
    CHECK(EXTENSION(clFinalizeCommandBufferKHR)(commands));
    CHECK(EXTENSION(clEnqueueCommandBufferKHR)(0, NULL, commands, 0, NULL, NULL));
    return clFinish(queues[0]);
}

OWN_FRAME void think(void) { BURN(60); }

int main(int count, char **words) {
    const char *mode = count > 1 ? words[1] : "device";
    cl_platform_id platform;
    cl_device_id device;
    cl_int status;
    CHECK(clGetPlatformIDs(1, &platform, NULL));
    CHECK(clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, 1, &device, NULL));
    cl_context context = clCreateContext(NULL, 1, &device, NULL, NULL, NULL);
    queues[0] = clCreateCommandQueue(context, device, 0, NULL);
    queues[1] = clCreateCommandQueueWithProperties(context, device, (cl_queue_properties[]){CL_QUEUE_PROPERTIES, 0, 0}, NULL);
    cl_program program = clCreateProgramWithSource(context, 1, &SOURCE, NULL, NULL);
    CHECK(clBuildProgram(program, 1, &device, "-cl-mad-enable", NULL, NULL));
    kernel = clCreateKernel(program, "iterate", NULL);
    cl_mem buffer = clCreateBuffer(context, CL_MEM_READ_WRITE, LARGE, NULL, NULL);
    CHECK(clSetKernelArg(kernel, 0, sizeof buffer, &buffer));
    char *data = memset(malloc(LARGE), 1, LARGE);
    upload(buffer, data, 4 * ITEMS);
    launch(1);

    if (!strcmp(mode, "recorded")) return replay(platform);
    if (!strcmp(mode, "two")) {
        kernel = clCreateKernel(program, "halve", NULL);
        CHECK(clSetKernelArg(kernel, 0, sizeof buffer, &buffer));
        launch(1);
        return 0;
    }

    long long spent = 0;
    for (int round = 0; round < 10; round++) {
        for (int copy = 0; copy < 20 && !strcmp(mode, "transfer"); copy++) upload(buffer, data, LARGE);
        if (!strcmp(mode, "host")) think();
        spent += launch(strcmp(mode, "device") ? 10 : 10000);
    }
    dprintf(1, "spent iterate %lld\n", spent);
    // A call that is refused is no work.
    if (clEnqueueReadBuffer(queues[0], buffer, CL_TRUE, LARGE, 1, data, 0, NULL, NULL) != CL_INVALID_VALUE) return 3;
    void *mapped = clEnqueueMapBuffer(queues[0], buffer, CL_TRUE, CL_MAP_READ, 0, 512, 0, NULL, NULL, &status);
    CHECK(status);
    CHECK(clEnqueueUnmapMemObject(queues[0], buffer, mapped, 0, NULL, NULL));
    CHECK(clEnqueueReadBufferRect(queues[0], buffer, CL_TRUE, (size_t[3]){0}, (size_t[3]){0}, (size_t[3]){16, 4, 2}, 0, 0, 0, 0, data, 0, NULL, NULL));
    return 0;
}
