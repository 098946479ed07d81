/* The first stage of admission: a plugin's manifest, read from its file with nothing loaded. */
#ifndef SPK_LOADER_ADMISSION_MANIFEST_H
#define SPK_LOADER_ADMISSION_MANIFEST_H

#include <sparkplug/plugin.h>

#include <stdbool.h>

#define SPK_MANIFEST_LIMIT 16384

typedef struct spk_major_minor {
    uint32_t major;
    uint32_t minor;
} spk_major_minor;

/* The keys of sparkplug/manifest.h. Lists are words with spaces between; what is absent is zero. */
typedef struct spk_manifest {
    char name[SPK_NAME_CAPACITY];
    char version[64];
    char build_id[65];
    char machine[32]; /* from the ELF header */
    spk_major_minor abi;
    spk_major_minor least_abi;
    char profile[32];
    int32_t priority;
    char capabilities[512];
    spk_major_minor toolkit;
    char features[1024];
    char gpu_targets[256];
    spk_major_minor driver;
    char pci[1024];
    char nodes[1024];
    char unknown[128]; /* a requirement that this version does not know */
    bool uses_origin;  /* it finds libraries by its own path */
} spk_manifest;

/* Failures are SPK_ERROR_REFUSED. On success the caller owns `descriptor`, the open file. */
spk_status spk_manifest_read(const char *path, spk_manifest *manifest, int *descriptor,
                             spk_error *error);

/* Fills in what the note's text gives. It cuts `text` up. */
spk_status spk_manifest_parse(char *text, spk_manifest *manifest, spk_error *error);

bool spk_manifest_declares(const spk_manifest *manifest, const char *capability);

/* Marks a message as the refusal of a file: "NAME.so refused: ...". */
void spk_refusal_name(const char *path, spk_error *error);

#endif
