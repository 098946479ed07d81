/* Fills a trial's inputs: random ones by their recipes, the rest from a step of the traffic. */
#ifndef SPK_CONFORMANCE_FEED_H
#define SPK_CONFORMANCE_FEED_H

#include "tools/conformance/trial.h"

/* `rows` rows of an operand whose feed is a random one. */
void spk_feed_random(const spk_operand *operand, spk_dice *dice, uint32_t rows, void *data);

/* Where a lane's recurrent state is; -1 for nowhere. */
typedef struct spk_lane {
    int32_t source; /* after the last token submitted */
    int32_t kept;   /* after the last token that the current run keeps, once that was submitted */
    int32_t replays[SPK_TRAFFIC_REPLAYS]; /* the entries of the tokens after `source` */
} spk_lane;

/* One submit: a whole step, or for the twins, some adjacent tokens of one. */
typedef struct spk_piece {
    uint32_t first[SPK_EXTENT_OUTPUTS + 1]; /* by extent: where its rows lie among the step's */
    spk_submit submit;                      /* without transfers */
    int32_t positions[SPK_TRAFFIC_TOKENS];
    int32_t last_positions[SPK_TRAFFIC_TOKENS];
    int32_t aheads[SPK_TRAFFIC_TOKENS];
    int32_t table_rows[SPK_TRAFFIC_TOKENS];
    int32_t targets[SPK_TRAFFIC_TOKENS];
    int32_t entries[SPK_TRAFFIC_TOKENS];
    int32_t output_rows[SPK_TRAFFIC_TOKENS];
    int32_t spans[SPK_TRAFFIC_SEQUENCES][3];
    int32_t replays[SPK_TRAFFIC_SEQUENCES][SPK_TRAFFIC_REPLAYS];
} spk_piece;

/* Describes `count` tokens of a step from `first` on, and moves their lanes past them. `side` is
 * 0 for the sequences themselves and 1 for their twins. */
void spk_feed_piece(const spk_traffic_step *step, uint32_t first, uint32_t count, uint32_t side,
                    spk_dice dice, spk_lane *lanes, spk_piece *piece);

/* A piece's rows for a feed; NULL if they do not depend on the piece. */
const int32_t *spk_feed_of_piece(const spk_piece *piece, spk_feed feed);

/* Brings a page table up to a step. Entries that no step has reached stay as they were. */
void spk_feed_page_table(const spk_traffic *traffic, const spk_traffic_step *step, spk_feed feed,
                         int32_t *table);

#endif
