/* A host's description as JSON. One table of fields serves both ways. */
#include "loader/base/file.h"
#include "loader/base/json.h"
#include "loader/base/json_write.h"
#include "loader/base/words.h"
#include "loader/host/host.h"
#include "loader/host/presets.h"
#include "support/fail.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define HOST_FILE_LIMIT (1 << 20)

typedef enum field_kind {
    TEXT,
    WORDS,
    COUNT,
    CAPABILITY, /* "12.1" for 121 */
    CUDA,       /* "13.1" for 13010 */
    LIST,
} field_kind;

typedef struct field {
    const char *key; /* NULL ends a table */
    field_kind kind;
    size_t offset;
    size_t size;
    const struct field *items; /* the rest are a list's */
    size_t item_size;
    size_t count_offset;
} field;

#define AT(type, name) .offset = offsetof(type, name), .size = sizeof(((type *)0)->name)
#define OF(type, count, item, table)                                                               \
    .items = (table), .item_size = sizeof(item), .count_offset = offsetof(type, count)

static const field core_fields[] = {
    {"name", TEXT, AT(spk_core_kind, name)},
    {"cpus", TEXT, AT(spk_core_kind, cpus)},
    {"cores", COUNT, AT(spk_core_kind, cores)},
    {0},
};

static const field gpu_fields[] = {
    {"name", TEXT, AT(spk_host_gpu, name)},
    {"capability", CAPABILITY, AT(spk_host_gpu, capability)},
    {"memory", COUNT, AT(spk_host_gpu, memory)},
    {0},
};

static const field gid_fields[] = {
    {"index", COUNT, AT(spk_rdma_gid, index)},
    {"type", TEXT, AT(spk_rdma_gid, type)},
    {"address", TEXT, AT(spk_rdma_gid, address)},
    {"interface", TEXT, AT(spk_rdma_gid, interface)},
    {0},
};

static const field port_fields[] = {
    {"device", TEXT, AT(spk_rdma_port, device)},
    {"port", COUNT, AT(spk_rdma_port, port)},
    {"state", TEXT, AT(spk_rdma_port, state)},
    {"link", TEXT, AT(spk_rdma_port, link)},
    {"rate", TEXT, AT(spk_rdma_port, rate)},
    {"mtu", COUNT, AT(spk_rdma_port, mtu)},
    {"pcie_lanes", COUNT, AT(spk_rdma_port, pcie_lanes)},
    {"pcie_gigatransfers", COUNT, AT(spk_rdma_port, pcie_gigatransfers)},
    {"gids", LIST, AT(spk_rdma_port, gids), OF(spk_rdma_port, gid_count, spk_rdma_gid, gid_fields)},
    {0},
};

static const field host_fields[] = {
    {"name", TEXT, AT(spk_host, name)},
    {"machine", TEXT, AT(spk_host, machine)},
    {"features", WORDS, AT(spk_host, features)},
    {"memory_total", COUNT, AT(spk_host, memory_total)},
    {"memory_available", COUNT, AT(spk_host, memory_available)},
    {"core_kinds", LIST, AT(spk_host, core_kinds),
     OF(spk_host, core_kind_count, spk_core_kind, core_fields)},
    {"cuda_driver", CUDA, AT(spk_host, driver)},
    {"no_gpu", TEXT, AT(spk_host, no_gpu)},
    {"gpus", LIST, AT(spk_host, gpus), OF(spk_host, gpu_count, spk_host_gpu, gpu_fields)},
    {"pci", WORDS, AT(spk_host, pci)},
    {"nodes", WORDS, AT(spk_host, nodes)},
    {"rdma_ports", LIST, AT(spk_host, ports), OF(spk_host, port_count, spk_rdma_port, port_fields)},
    {"locked_limit", COUNT, AT(spk_host, locked_limit)},
    {"cma_total", COUNT, AT(spk_host, cma_total)},
    {"cma_free", COUNT, AT(spk_host, cma_free)},
    {0},
};

static uint64_t number_at(const char *address) {
    uint64_t number = 0;
    memcpy(&number, address, sizeof number);
    return number;
}

static json_t *write_object(const field *fields, const char *base);

static json_t *write_field(const field *row, const char *base) {
    const char *member = base + row->offset;
    if (row->kind == TEXT) {
        return spk_json_text(member);
    }
    if (row->kind == WORDS) {
        return spk_json_words(member);
    }
    if (row->kind == LIST) {
        json_t *list = json_array();
        for (uint64_t index = 0; index < number_at(base + row->count_offset); index++) {
            json_array_append_new(list, write_object(row->items, member + index * row->item_size));
        }
        return list;
    }
    unsigned long long number = number_at(member);
    if (row->kind == CAPABILITY) {
        return json_sprintf("%llu.%llu", number / 10, number % 10);
    }
    if (row->kind == CUDA) {
        return number ? json_sprintf("%llu.%llu", number / 1000, number % 1000 / 10) : json_null();
    }
    return json_integer((json_int_t)number);
}

static json_t *write_object(const field *fields, const char *base) {
    json_t *object = json_object();
    for (const field *row = fields; row->key; row++) {
        json_object_set_new(object, row->key, write_field(row, base));
    }
    return object;
}

json_t *spk_host_to_json(const spk_host *host) {
    return write_object(host_fields, (const char *)host);
}

static spk_status expected(spk_error *error, const field *row, const char *what) {
    return spk_fail(error, SPK_ERROR_SETTINGS, "\"%s\" must be %s.", row->key, what);
}

static spk_status read_version(const field *row, json_t *value, uint64_t *number,
                               spk_error *error) {
    const char *text = json_is_string(value) ? json_string_value(value) : "";
    char *end = NULL;
    uint64_t major = strtoull(text, &end, 10);
    if (major == 0 || major > 999 || end[0] != '.' || end[1] < '0' || end[1] > '9' || end[2]) {
        return expected(error, row, "a version in quotes, such as \"12.1\"");
    }
    uint64_t minor = (uint64_t)(end[1] - '0');
    *number = row->kind == CUDA ? 1000 * major + 10 * minor : 10 * major + minor;
    return SPK_OK;
}

static spk_status read_object(const field *fields, json_t *object, char *base, spk_error *error);

static spk_status read_list(const field *row, json_t *list, char *base, spk_error *error) {
    uint64_t count = json_array_size(list);
    if (!json_is_array(list) || (row->kind == LIST && count > row->size / row->item_size)) {
        return expected(error, row, json_is_array(list) ? "a shorter list" : "a list");
    }
    char *member = base + row->offset;
    for (size_t index = 0; index < count; index++) {
        json_t *item = json_array_get(list, index);
        if (row->kind == WORDS) {
            if (!json_is_string(item) ||
                !spk_words_add(member, row->size, json_string_value(item))) {
                return expected(error, row, json_is_string(item) ? "a shorter list" : "strings");
            }
        } else if (json_is_object(item)) {
            SPK_TRY(read_object(row->items, item, member + index * row->item_size, error));
            memcpy(base + row->count_offset, &count, sizeof count);
        } else {
            return expected(error, row, "a list of objects");
        }
    }
    return SPK_OK;
}

static spk_status read_field(const field *row, json_t *value, char *base, spk_error *error) {
    if (row->kind == WORDS || row->kind == LIST) {
        return read_list(row, value, base, error);
    }
    if (row->kind == TEXT) {
        if (!json_is_string(value) || json_string_length(value) >= row->size) {
            return expected(error, row, json_is_string(value) ? "shorter" : "a string");
        }
        snprintf(base + row->offset, row->size, "%s", json_string_value(value));
        return SPK_OK;
    }
    uint64_t number = (uint64_t)json_integer_value(value);
    if (row->kind != COUNT) {
        SPK_TRY(read_version(row, value, &number, error));
    } else if (!json_is_integer(value) || json_integer_value(value) < 0) {
        return expected(error, row, "a whole number");
    }
    memcpy(base + row->offset, &number, sizeof number);
    return SPK_OK;
}

static spk_status read_object(const field *fields, json_t *object, char *base, spk_error *error) {
    const char *key = NULL;
    json_t *value = NULL;
    json_object_foreach(object, key, value) {
        spk_nearest nearest = {.typed = key};
        const field *row = fields;
        for (; row->key && strcmp(row->key, key) != 0; row++) {
            spk_nearest_offer(&nearest, row->key);
        }
        if (!row->key) {
            return spk_fail(error, SPK_ERROR_SETTINGS,
                            "unknown key \"%s\". The nearest known key is \"%s\".", key,
                            nearest.best);
        }
        if (!json_is_null(value)) {
            SPK_TRY(read_field(row, value, base, error));
        }
    }
    return SPK_OK;
}

static spk_status load(const char *name, json_t **root, spk_error *error) {
    if (spk_host_preset(name)) {
        const char *text = spk_host_preset(name);
        return spk_json_parse(text, strlen(text), 0, root, NULL, error);
    }
    if (!spk_file_exists(name)) {
        return spk_fail(error, SPK_ERROR_SETTINGS,
                        "%s is neither a file nor a known host. Name " SPK_HOST_PRESET_NAMES
                        ", or a file that plugin-probe --dump-host wrote.",
                        name);
    }
    if (spk_json_read(name, HOST_FILE_LIMIT, root, error) != SPK_OK) {
        error->status = SPK_ERROR_SETTINGS;
        return SPK_ERROR_SETTINGS;
    }
    return SPK_OK;
}

spk_status spk_host_read(const char *name, spk_host *host, spk_error *error) {
    memset(host, 0, sizeof *host);
    json_t *root = NULL;
    SPK_TRY(load(name, &root, error));
    spk_status status = read_object(host_fields, root, (char *)host, error);
    json_decref(root);
    if (status == SPK_OK && !host->machine[0]) {
        status = spk_fail(error, SPK_ERROR_SETTINGS, "it lacks \"machine\".");
    }
    if (status != SPK_OK) {
        spk_error_prefix(error, "%s: ", name);
        spk_error_append(error, " plugin-probe --dump-host writes a file to start from.");
    }
    return status;
}
