/* Where an indexer keeps its keys. */
#ifndef SPK_CUDA_INDEXER_CUH
#define SPK_CUDA_INDEXER_CUH

#include "launch.cuh"

DEVICE uint32_t whole_blocks(const cuda_selection &selection, uint32_t token) {
    return uint32_t(selection.positions[token] + 1) >> selection.block_shift;
}

/* Of 16 bytes. */
DEVICE uint32_t key_pieces(const cuda_selection &selection) {
    return divide_up(selection.width, 8);
}

DEVICE uint4 *key_of_block(const cuda_selection &selection, uint32_t token, uint32_t block) {
    uint32_t position = block << selection.block_shift;
    size_t page =
        selection.page_table[size_t(selection.table_rows[token]) * selection.table_columns +
                             position / 64];
    /* A page's keys begin its plane, which has room for floats, if that keeps them aligned. */
    uint32_t room = selection.width % 4 ? key_pieces(selection) : selection.width / 4;
    return &place<uint4>(selection.keys,
                         page * (64 >> selection.block_shift) * room +
                             (position % 64 >> selection.block_shift) * key_pieces(selection));
}

#endif
