/* libcuda.so.1. Like the real one, it does not survive a fork once it has started. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { NOT_INITIALIZED = 3, NO_DEVICE = 100, INVALID_DEVICE = 101, MOST = 64 };
static char *visible[MOST];
static int count, started_in, retained = -1;

static int split(const char *text, char **parts) {
    char *rest = strdup(text ? text : "");
    int found = 0;
    while (found < MOST && (parts[found] = strtok_r(rest, ",", &rest))) found++;
    return found;
}

/* CUDA_ON_CPU_GPUS lists the devices as UUID@BUS_ID. The first entry that names none ends the visible ones. */
int cuInit(unsigned flags) {
    if (started_in) return started_in != getpid() ? NOT_INITIALIZED : count ? 0 : NO_DEVICE;
    if (getenv("CUDA_ON_CPU_INIT_ERROR")) return atoi(getenv("CUDA_ON_CPU_INIT_ERROR"));
    char *all[MOST], *asked[MOST];
    int present = split(getenv("CUDA_ON_CPU_GPUS"), all), entries = split(getenv("CUDA_VISIBLE_DEVICES"), asked);
    if (!getenv("CUDA_VISIBLE_DEVICES")) memcpy(visible, all, sizeof all), count = present;
    for (int entry = 0; entry < entries && count == entry; entry++)
        for (int index = 0; index < present && count == entry; index++)
            if (*asked[entry] <= '9' ? atoi(asked[entry]) == index : !strncmp(all[index], asked[entry], strlen(asked[entry])))
                visible[count++] = all[index];
    started_in = getpid();
    return cuInit(flags);
}

int cuDeviceGetCount(int *out) { return *out = count, started_in == getpid() ? 0 : NOT_INITIALIZED; }
int cuDeviceGet(int *device, int ordinal) { return *device = ordinal, ordinal < count ? 0 : INVALID_DEVICE; }

int cuDeviceGetUuid(unsigned char *uuid, int device) {
    const char *text = visible[device];
    memset(uuid, 0, 16);
    for (int i = 0, at = 4; i < 16 && !strncmp(text, "GPU-", 4); i++, at += 2)
        sscanf(text + (at += text[at] == '-'), "%2hhx", uuid + i);
    return 0;
}
int cuDeviceGetPCIBusId(char *id, int size, int device) {
    return snprintf(id, size, "%s", strchr(visible[device], '@') + 5) < 0; /* its domain has four digits, not eight */
}
int cuDevicePrimaryCtxRetain(void **context, int device) { return *context = &retained, retained = device, 0; }
int cuDevicePrimaryCtxGetState(int device, unsigned *flags, int *active) { return *active = device == retained, *flags = 0; }
int cuCtxGetCurrent(void **context) { return *context = &retained, 0; }

int cuModuleGetLoadingMode(int *mode) {
    const char *asked = getenv("CUDA_MODULE_LOADING");
    *mode = getenv("CUDA_ON_CPU_FORCE_EAGER") || (asked && !strcmp(asked, "EAGER")) ? 1 : 2;
    return 0;
}
int cuGetErrorName(int code, const char **name) {
    *name = code == NOT_INITIALIZED ? "CUDA_ERROR_NOT_INITIALIZED" : code == NO_DEVICE ? "CUDA_ERROR_NO_DEVICE" : NULL;
    return !*name;
}
