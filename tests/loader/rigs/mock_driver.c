/* Stands in for libcuda.so.1. SPK_TEST_DRIVER is "VERSION CAPABILITY...", as "13000 121", with one
 * capability for each GPU, or else "hang". */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#pragma GCC visibility push(default)
int cuDriverGetVersion(int *version);
int cuInit(unsigned flags);
int cuGetErrorString(int result, const char **text);
int cuDeviceGetCount(int *count);
int cuDeviceGet(int *device, int ordinal);
int cuDeviceGetName(char *name, int capacity, int device);
int cuDeviceGetAttribute(int *value, int attribute, int device);
int cuDeviceTotalMem_v2(size_t *bytes, int device);
#pragma GCC visibility pop

static char *description(void) {
    char *text = getenv("SPK_TEST_DRIVER");
    return text ? text : "";
}

static int number_at(int place) {
    char *text = description();
    long number = 0;
    for (int index = 0; index <= place; index++) {
        number = strtol(text, &text, 10);
    }
    return (int)number;
}

int cuDriverGetVersion(int *version) {
    *version = number_at(0);
    return 0;
}

int cuInit(unsigned flags) {
    (void)flags;
    while (strcmp(description(), "hang") == 0) {
        pause();
    }
    return number_at(1) ? 0 : 100;
}

int cuGetErrorString(int result, const char **text) {
    (void)result;
    *text = "no CUDA-capable device is detected";
    return 0;
}

int cuDeviceGetCount(int *count) {
    *count = 0;
    while (number_at(*count + 1)) {
        ++*count;
    }
    return 0;
}

int cuDeviceGet(int *device, int ordinal) {
    *device = ordinal;
    return 0;
}

int cuDeviceGetName(char *name, int capacity, int device) {
    snprintf(name, (size_t)capacity, "Mock GPU %d", device);
    return 0;
}

int cuDeviceGetAttribute(int *value, int attribute, int device) {
    int capability = number_at(device + 1);
    int is_integrated = capability == 121;
    int version_part = attribute == 75 ? capability / 10 : capability % 10;
    *value = attribute == 18 ? is_integrated : version_part;
    return 0;
}

int cuDeviceTotalMem_v2(size_t *bytes, int device) {
    (void)device;
    *bytes = (size_t)24 << 30;
    return 0;
}
