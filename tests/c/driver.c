// A stand-in for the NVIDIA driver, libcuda.so.1, which describes one card and can run nothing.
#include <stdlib.h>
#include <string.h>

static int setting(const char *name, int otherwise) {
    return getenv(name) ? atoi(getenv(name)) : otherwise;
}

int cuDriverGetVersion(int *version) { *version = setting("DRIVER_CUDA", 13000); return 0; }
int cuInit(unsigned flags) { return setting("DRIVER_ERROR", 0); }
int cuDeviceGetCount(int *count) { *count = 1; return 0; }
int cuDeviceGet(int *device, int index) { *device = index; return 0; }
int cuDeviceGetName(char *name, int room, int device) { strncpy(name, "Mock 100", room); return 0; }
int cuGetErrorString(int code, const char **text) { *text = "mock trouble"; return 0; }

int cuDeviceGetAttribute(int *value, int which, int device) {
    int capability = setting("DRIVER_CAPABILITY", 90);
    *value = which == 75 ? capability / 10 : capability % 10;
    return which != 75 && which != 76;
}
