/* The parts that vision towers share, and the text model's side of pictures. */
#ifndef SPK_CORE_VISION_H
#define SPK_CORE_VISION_H

#include "core/graph/tower_kind.h"

/* Towers (tower.c). */

/* Reads what all towers state, but for the sizes of pictures. What is set already is the default.
 */
void spk_tower_read(const spk_tower_files *files, const char *layers, const char *heads,
                    spk_tower *tower);
/* A checkpoint's tower has this activation, under that key, or is refused. */
void spk_tower_expect_tanh_gelu(spk_config *vision, const char *key);

/* From here on, names are those of a layer, which a checkpoint keeps in the list of that name. */
void spk_enter_tower_layer(spk_builder *builder, const char *list, uint32_t layer);

/* A row for each patch. */
spk_operand spk_build_pixels(spk_builder *builder);
/* A convolution's kernel, or several tables, as one matrix with so many columns. */
spk_projection spk_bind_flattened(spk_builder *builder, spk_names names, uint32_t rows,
                                  uint32_t columns);
/* Each patch's weighted sum of so many rows of the table. */
spk_operand spk_build_places(spk_builder *builder, const spk_weight *table, uint32_t count);
/* The names lack ".weight" and ".bias". */
spk_operand spk_build_layer_norm(spk_builder *builder, spk_names stems, spk_operand x);
spk_operand spk_build_patch_attention(spk_builder *builder, double scale, spk_operand query,
                                      spk_operand key, spk_operand value);
/* A row for each token, which has its patches side by side; or their sum, times a factor that is
 * the square root of the width over their count. */
spk_operand spk_build_joined_patches(spk_builder *builder, spk_operand x);
spk_operand spk_build_pooled_patches(spk_builder *builder, spk_operand x);

/* A checkpoint's names within a layer of a plain vision transformer. */
typedef struct spk_vit_names {
    const char *list;
    const char *norms[2];
    const char *projections[3]; /* of queries, keys and values; or only the first, with all three */
    const char *output;
    const char *up;
    const char *down;
} spk_vit_names;

spk_operand spk_build_vit(spk_builder *builder, const spk_vit_names *names, spk_operand x);

/* The text model (pictures.c). These change nothing in a network that takes no pictures. */

/* Puts a tower's results in the place of its placeholders' embeddings. */
spk_operand spk_build_pictures(spk_builder *builder, spk_operand embeddings);
/* Gives a ROPE node, which turns by that port, three positions for each token. */
void spk_add_picture_positions(spk_builder *builder, spk_port positions, spk_recipe *rope);
/* Lets the tokens of a picture see each other in an ATTENTION node, if they are to. */
void spk_add_picture_sight(spk_builder *builder, spk_recipe *attention);

#endif
