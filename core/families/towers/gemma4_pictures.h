/* How both kinds of Gemma 4 prepare pictures. */
#ifndef SPK_CORE_GEMMA4_PICTURES_H
#define SPK_CORE_GEMMA4_PICTURES_H

#include "core/families/towers/towers.h"

#define SPK_GEMMA4_PLACEHOLDER "<|image|>"

/* The tower has its width already. `positions` names its tables, one for each axis. */
void spk_gemma4_read_pictures(const spk_tower_files *files, spk_names positions, spk_tower *tower);
spk_picture_layout spk_gemma4_lay_out(const spk_tower *tower, spk_size picture);
void spk_gemma4_frame(const spk_picture_layout *layout, spk_bytes *text);

#endif
