/* What a kind of vision tower gives the core: a reader of its hyperparameters, its way of preparing
 * pictures, and its graph. */
#ifndef SPK_CORE_TOWER_KIND_H
#define SPK_CORE_TOWER_KIND_H

#include "core/graph/builder.h"
#include "loader/base/bytes.h"

/* All that describes a tower. Failures are collected in `vision`. */
typedef struct spk_tower_files {
    spk_config *vision;      /* an mmproj file's keys, or a checkpoint's vision_config */
    const json_t *processor; /* a checkpoint's image processor; or NULL */
    const spk_model *model;
    uint32_t asked_tokens; /* the most for a picture; 0 for the usual */
} spk_tower_files;

/* Where a patch lies, and how many there are, across and down. */
typedef struct spk_patch {
    uint32_t x;
    uint32_t y;
    spk_size counts;
} spk_patch;

typedef struct spk_tower_kind {
    const char *projector;     /* an mmproj file's clip.projector_type */
    const char *model_types;   /* of the checkpoints that have it, with spaces between */
    const char *architectures; /* of the text models that it feeds */
    const char *roots[2];      /* what a checkpoint's names for it may begin with */
    const char *placeholder;   /* the token in whose place a view's results go */
    const char *mark;          /* what chat templates write for a picture: that, and perhaps more */
    /* In RoPE, each axis has a half of the head to itself, x first. Otherwise the whole head is
     * paired, and y has the first half of the pairs. */
    bool turns_by_halves;
    void (*read)(const spk_tower_files *files, spk_tower *tower);
    spk_picture_layout (*lay_out)(const spk_tower *tower, spk_size picture);
    /* The text that replaces a picture's placeholder. It has one for each view. */
    void (*frame)(const spk_picture_layout *layout, spk_bytes *text);
    /* A patch's rows of the table of positions, and their weights. */
    void (*place)(const spk_tower *tower, spk_patch patch, int32_t *rows, float *weights);
    /* From the pixels to a row for each token. */
    spk_operand (*build)(spk_builder *builder, const spk_tower *tower);
} spk_tower_kind;

/* The model has a tower. `capacity` counts patches as tokens, and tokens as outputs. */
spk_status spk_network_of_tower(spk_model *model, const spk_capacity *capacity,
                                spk_network *network, spk_error *error);

#endif
