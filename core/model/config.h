/* A model's hyperparameters, from GGUF keys or from config.json. A family asks for each by both of
 * its names. The first failure is kept in `status`, and later calls give harmless values. */
#ifndef SPK_CORE_CONFIG_H
#define SPK_CORE_CONFIG_H

#include "core/files/metadata.h"

#include <sparkplug/error.h>

#include <jansson.h>

/* What the two kinds of file call one thing; NULL where one has no name for it. */
typedef struct spk_names {
    const char *gguf;
    const char *checkpoint;
} spk_names;

#define SPK_NAMES(gguf, checkpoint) ((spk_names){(gguf), (checkpoint)})
#define SPK_GGUF(name) SPK_NAMES(name, NULL)
#define SPK_CHECKPOINT(name) SPK_NAMES(NULL, name)

typedef struct spk_config {
    const spk_metadata *metadata; /* NULL for a checkpoint */
    const char *architecture;     /* which GGUF's keys begin with */
    bool *asked;                  /* for each entry of the metadata */
    const json_t *root;           /* NULL for GGUF */
    const json_t *text;           /* the text model's part of it */
    const char *full_attention;   /* set by a family that has a second name for such layers */
    const struct spk_rope_override *rope; /* may be NULL */
    spk_status status;
    spk_error *error;
} spk_config;

/* Neither copies its source. End it with spk_config_close. */
spk_config spk_config_of_gguf(const spk_metadata *metadata, spk_error *error);
spk_config spk_config_of_json(const json_t *root, spk_error *error);
/* Gives the first failure. A GGUF key that nobody asked for, and that may change the arithmetic,
 * is one too. config.json needs no such rule: `transformers` passes over unknown keys itself. */
spk_status spk_config_close(spk_config *config);

double spk_config_number(spk_config *config, spk_names names, double absent);
bool spk_config_flag(spk_config *config, spk_names names, bool absent);
const char *spk_config_text(spk_config *config, spk_names names, const char *absent);
/* Of a list with a value for each layer, the greatest. UINT32_MAX if it is out of all range. */
uint32_t spk_config_count(spk_config *config, spk_names names, uint32_t absent);
/* One layer's: from such a list or from `per_layer_config`, or else the one for all layers. */
uint32_t spk_config_layer_count(spk_config *config, spk_names names, uint32_t layer,
                                uint32_t absent);
/* Whether `layer_types` calls a layer this kind, or the GGUF list of that name marks it. */
bool spk_config_layer_is(spk_config *config, spk_names kind, uint32_t layer, bool absent);
/* Copies up to `most` of a list of integers, or a single one, and gives how many there are. */
size_t spk_config_integers(spk_config *config, spk_names names, int64_t *values, size_t most);
/* A count that lies between 0 and 2^32; any other number becomes UINT32_MAX. */
uint32_t spk_count_of(double value);

/* `value`, if it is from 1 to `most`. Otherwise it fails, and gives 1. */
uint32_t spk_config_limit(spk_config *config, const char *what, uint32_t value, uint32_t most);
/* Likewise, a count that the files must state. */
uint32_t spk_config_size(spk_config *config, const char *what, spk_names names, uint32_t most);
/* Unless `holds`, the file is damaged: "the model's FAULT". */
void spk_config_require(spk_config *config, bool holds, const char *fault);
/* If `present`, the model has a feature that Sparkplug lacks. */
void spk_config_refuse(spk_config *config, bool present, const char *feature);

#endif
