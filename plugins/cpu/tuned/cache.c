/* Stores keys and values in a page, and attends to a page (cache.h). */
#include "cpu/tuned/cache.h"

#include <math.h>

enum {
    SCALE_RUN = 32,
    BLOCK_QUERIES = 4,
    WIDEN_FROM = 16, /* queries for which it pays to convert an F16 strip once */
};

spk_page_layout spk_page_layout_of(const spk_tensor *cache) {
    spk_page_layout layout = {.bytes = cache->type == SPK_TYPE_I8,
                              .latent = cache->role == SPK_ROLE_LATENT_CACHE,
                              .width = cache->columns};
    size_t key_width = layout.latent ? 0 : layout.width;
    size_t column_bytes = SPK_PAGE_TOKENS * (size_t)(layout.bytes ? 1 : 2);
    size_t run_bytes = layout.bytes ? SPK_PAGE_TOKENS * sizeof(float) : 0;
    layout.padded_width = spk_round_up(layout.width, SPK_STRIP_WIDTH);
    layout.values = key_width * column_bytes;
    layout.key_scales = layout.values + layout.padded_width * column_bytes;
    layout.value_scales = layout.key_scales + spk_divide_up(key_width, SCALE_RUN) * run_bytes;
    layout.size = layout.value_scales + spk_divide_up(layout.padded_width, SCALE_RUN) * run_bytes;
    return layout;
}

/* Converts up to a run of elements to the cache's type. An I8 run also gets its scale. */
SPK_INLINE void narrow_run(const float *values, size_t count, bool bytes, uint8_t *narrow,
                           float *scale) {
    float padded[SCALE_RUN];
    if (count < SCALE_RUN) {
        memset(padded, 0, sizeof padded);
        values = memcpy(padded, values, count * sizeof *values);
    }
    if (bytes) {
        *scale = spk_round_to_bytes(values, SCALE_RUN, (int8_t *)narrow, NULL);
        return;
    }
    for (size_t index = 0; index < SCALE_RUN; index += SPK_LANES) {
        spk_store_f16(narrow + 2 * index, spk_load(values + index));
    }
}

SPK_INLINE void store_position(const spk_page_layout *layout, uint8_t *page, size_t position,
                               const float *key, const float *value, bool bytes) {
    size_t size = bytes ? 1 : 2;
    size_t lane = position % SPK_STRIP_WIDTH;
    uint8_t *keys = page + ((position - lane) * layout->width + lane) * size;
    uint8_t *values = page + layout->values + position * SPK_STRIP_WIDTH * size;
    for (size_t start = 0; start < layout->width; start += SCALE_RUN) {
        size_t count = spk_least(SCALE_RUN, layout->width - start);
        size_t scale = bytes ? start / SCALE_RUN * SPK_PAGE_TOKENS + position : 0;
        uint8_t narrow[2 * SCALE_RUN];
        if (!layout->latent) {
            narrow_run(key + start, count, bytes, narrow,
                       (float *)(page + layout->key_scales) + scale);
            for (size_t index = 0; index < count; index++) {
                memcpy(keys + (start + index) * SPK_STRIP_WIDTH * size, narrow + index * size,
                       size);
            }
        }
        narrow_run(value + start, count, bytes, narrow,
                   (float *)(page + layout->value_scales) + scale);
        for (size_t index = 0; index < count; index += SPK_LANES) {
            size_t within = (start + index) % SPK_STRIP_WIDTH;
            memcpy(values + ((start + index - within) * SPK_PAGE_TOKENS + within) * size,
                   narrow + index * size, SPK_LANES * size);
        }
    }
}

void spk_store_position(const spk_page_layout *layout, uint8_t *page, size_t position,
                        const float *key, const float *value) {
    if (layout->bytes) {
        store_position(layout, page, position, key, value, true);
    } else {
        store_position(layout, page, position, key, value, false);
    }
}

SPK_INLINE void copy_rows(uint8_t *target, const uint8_t *source, size_t rows, size_t stride,
                          size_t bytes) {
    for (size_t row = 0; row < rows; row++) {
        memcpy(target + row * stride, source + row * stride, bytes);
    }
}

static size_t key_offset(const spk_page_layout *layout, size_t position) {
    size_t lane = position % SPK_STRIP_WIDTH;
    return ((position - lane) * layout->width + lane) * (layout->bytes ? 1 : 2);
}

void spk_copy_positions(const spk_page_layout *layout, const uint8_t *source, size_t from,
                        uint8_t *target, size_t to, size_t count) {
    size_t size = layout->bytes ? 1 : 2;
    size_t row_bytes = SPK_STRIP_WIDTH * size;
    size_t bytes = spk_least(count, SPK_STRIP_WIDTH) * size;
    for (size_t done = 0; done < count && !layout->latent; done += SPK_STRIP_WIDTH) {
        uint8_t *keys = target + key_offset(layout, to + done);
        const uint8_t *stored = source + key_offset(layout, from + done);
        /* Blocks of four positions are the usual ones, and become single moves. */
        if (bytes == 8) {
            copy_rows(keys, stored, layout->width, row_bytes, 8);
        } else if (bytes == 4) {
            copy_rows(keys, stored, layout->width, row_bytes, 4);
        } else {
            copy_rows(keys, stored, layout->width, row_bytes, bytes);
        }
    }
    copy_rows(target + layout->values + to * row_bytes, source + layout->values + from * row_bytes,
              layout->padded_width / SPK_STRIP_WIDTH, SPK_PAGE_TOKENS * row_bytes,
              count * row_bytes);
    size_t run_bytes = SPK_PAGE_TOKENS * sizeof(float);
    copy_rows(target + layout->key_scales + to * sizeof(float),
              source + layout->key_scales + from * sizeof(float),
              (layout->size - layout->key_scales) / run_bytes, run_bytes, count * sizeof(float));
}

/* sums[query] = shrinks[query] * sums[query] + factors[query] times the strip, for a few queries.
 */
typedef struct strip_job {
    const uint8_t *strip;
    bool floats; /* not F16 */
    size_t depth;
    ptrdiff_t ahead; /* from the strip to memory that is worth fetching */
    const float *factors[BLOCK_QUERIES];
    const float *shrinks; /* NULL to start from zero */
    float *sums;
    size_t stride; /* between queries' sums */
} strip_job;

SPK_INLINE void multiply_lanes(const strip_job *job, bool floats, int queries, int first,
                               int vectors) {
    size_t size = floats ? 4 : 2;
    spk_floats sums[BLOCK_QUERIES][SPK_STRIP_VECTORS];
    SPK_UNROLL
    for (int index = 0; index < queries * vectors; index++) {
        size_t query = (size_t)(index / vectors);
        const float *before =
            job->sums + query * job->stride + (first + index % vectors) * SPK_LANES;
        sums[query][index % vectors] =
            job->shrinks ? spk_load(before) * job->shrinks[query] : spk_splat(0.0F);
    }
    const uint8_t *row = job->strip + (size_t)first * SPK_LANES * size;
    for (size_t step = 0; step < job->depth; step++, row += SPK_STRIP_WIDTH * size) {
        if (!floats) {
            spk_prefetch(row + job->ahead, (size_t)vectors * SPK_LANES * size);
        }
        SPK_UNROLL
        for (int vector = 0; vector < vectors; vector++) {
            const uint8_t *source = row + (size_t)vector * SPK_LANES * size;
            spk_floats lanes = floats ? (spk_floats)spk_load_words(source) : spk_load_f16(source);
            SPK_UNROLL
            for (int query = 0; query < queries; query++) {
                sums[query][vector] =
                    spk_fma(lanes, spk_splat(job->factors[query][step]), sums[query][vector]);
            }
        }
    }
    SPK_UNROLL
    for (int index = 0; index < queries * vectors; index++) {
        size_t query = (size_t)(index / vectors);
        spk_store(job->sums + query * job->stride + (first + index % vectors) * SPK_LANES,
                  sums[query][index % vectors]);
    }
}

SPK_INLINE void multiply_strip_of(const strip_job *job, bool floats, size_t queries) {
    enum {
        AT_ONCE = SPK_REGISTERS == 32 ? SPK_STRIP_VECTORS : SPK_STRIP_VECTORS / 2
    };
    if (queries == 1) {
        multiply_lanes(job, floats, 1, 0, SPK_STRIP_VECTORS);
    } else if (queries == 2) {
        multiply_lanes(job, floats, 2, 0, SPK_STRIP_VECTORS);
    } else if (queries == 3) {
        multiply_lanes(job, floats, 3, 0, SPK_STRIP_VECTORS);
    } else {
        for (int first = 0; first < SPK_STRIP_VECTORS; first += AT_ONCE) {
            multiply_lanes(job, floats, BLOCK_QUERIES, first, AT_ONCE);
        }
    }
}

static void multiply_strip(const strip_job *job, size_t queries) {
    if (job->floats) {
        multiply_strip_of(job, true, queries);
    } else {
        multiply_strip_of(job, false, queries);
    }
}

/* Converts the job's strip to floats. An I8 strip's `scales` are its first run's first. */
SPK_INLINE void widen(strip_job *job, const float *scales, bool keys, float *widened) {
    size_t row_bytes = SPK_STRIP_WIDTH * (size_t)(scales ? 1 : 2);
    const uint8_t *row = job->strip;
    for (size_t step = 0; step < job->depth; step++, row += row_bytes) {
        spk_prefetch(row + job->ahead, row_bytes);
        SPK_UNROLL
        for (size_t lane = 0; lane < SPK_STRIP_WIDTH; lane += SPK_LANES) {
            float *target = widened + step * SPK_STRIP_WIDTH + lane;
            if (!scales) {
                spk_store(target, spk_load_f16(row + 2 * lane));
                continue;
            }
            spk_floats scale = keys ? spk_load(scales + step / SCALE_RUN * SPK_PAGE_TOKENS + lane)
                                    : spk_splat(scales[lane / SCALE_RUN * SPK_PAGE_TOKENS + step]);
            spk_store(target, spk_to_floats(spk_load_i8(row + lane)) * scale);
        }
    }
    job->strip = (const uint8_t *)widened;
    job->floats = true;
}

/* Makes a strip of keys, as floats, of a latent page's values from position `first` on. */
static void transpose_values(const spk_page_layout *layout, const uint8_t *page, size_t first,
                             strip_job *job, float *widened) {
    size_t size = layout->bytes ? 1 : 2;
    for (size_t element = 0; element < layout->width; element += SPK_LANES) {
        size_t within = element % SPK_STRIP_WIDTH;
        const uint8_t *row =
            page + ((element - within) * SPK_PAGE_TOKENS + first * SPK_STRIP_WIDTH + within) * size;
        size_t scales = element / SCALE_RUN * SPK_PAGE_TOKENS + first;
        float rows[SPK_STRIP_WIDTH][SPK_LANES];
        for (size_t at = 0; at < SPK_STRIP_WIDTH; at++, row += SPK_STRIP_WIDTH * size) {
            spk_store(rows[at],
                      layout->bytes
                          ? spk_to_floats(spk_load_i8(row)) *
                                ((const float *)(page + layout->value_scales))[scales + at]
                          : spk_load_f16(row));
        }
        for (size_t lane = 0; lane < spk_least(SPK_LANES, layout->width - element); lane++) {
            for (size_t at = 0; at < SPK_STRIP_WIDTH; at++) {
                widened[(element + lane) * SPK_STRIP_WIDTH + at] = rows[at][lane];
            }
        }
    }
    job->strip = (const uint8_t *)widened;
    job->floats = true;
}

/* The widest alignment comes first. */
size_t spk_queries_floats(const spk_page_layout *layout, size_t queries) {
    size_t depth = layout->width > SPK_PAGE_TOKENS ? layout->width : SPK_PAGE_TOKENS;
    return queries * (SPK_LANES + layout->padded_width + SPK_PAGE_TOKENS + 6) +
           depth * SPK_STRIP_WIDTH;
}

spk_queries spk_queries_place(const spk_page_layout *layout, size_t count, float *space) {
    spk_queries queries = {.count = count, .totals = (spk_floats *)space};
    queries.sums = space + count * SPK_LANES;
    queries.weights = queries.sums + count * layout->padded_width;
    queries.widened = queries.weights + count * SPK_PAGE_TOKENS;
    queries.rows = (const float **)(space + spk_queries_floats(layout, count) - 6 * count);
    queries.greatest = (float *)(queries.rows + count);
    queries.shrinks = queries.greatest + count;
    queries.positions = (int32_t *)(queries.shrinks + count);
    queries.firsts = queries.positions + count;
    memset(space, 0, (size_t)(queries.weights - space) * sizeof *space);
    return queries;
}

/* How many of the page's positions any of these queries sees. */
static size_t visible(const spk_queries *queries, size_t first, size_t count, int32_t start) {
    int32_t last = -1;
    for (size_t query = first; query < first + count; query++) {
        last = queries->positions[query] > last ? queries->positions[query] : last;
    }
    return last < start ? 0 : spk_least((size_t)(last - start) + 1, SPK_PAGE_TOKENS);
}

static void score(const spk_page_layout *layout, const uint8_t *page, int32_t start, size_t seen,
                  const spk_queries *queries) {
    for (size_t position = 0; position < seen; position += SPK_STRIP_WIDTH) {
        strip_job job = {.strip = page + position * layout->width * (layout->bytes ? 1 : 2),
                         .depth = layout->width,
                         .ahead = (ptrdiff_t)layout->values,
                         .stride = SPK_PAGE_TOKENS};
        if (layout->latent) {
            transpose_values(layout, page, position, &job, queries->widened);
        } else if (layout->bytes) {
            widen(&job, (const float *)(page + layout->key_scales) + position, true,
                  queries->widened);
        } else if (queries->count >= WIDEN_FROM) {
            widen(&job, NULL, true, queries->widened);
        }
        for (size_t first = 0; first < queries->count; first += BLOCK_QUERIES) {
            size_t count = spk_least(BLOCK_QUERIES, queries->count - first);
            if (position < visible(queries, first, count, start)) {
                memcpy(job.factors, queries->rows + first, count * sizeof *job.factors);
                job.sums = queries->weights + first * SPK_PAGE_TOKENS + position;
                multiply_strip(&job, count);
            }
        }
    }
}

/* Scales a query's scores, and hides those that it may not see, whatever was there. */
static void find_greatest(const spk_queries *queries, size_t query, int32_t start) {
    float *scores = queries->weights + query * SPK_PAGE_TOKENS;
    int32_t first = queries->firsts[query] - start;
    int32_t last = queries->positions[query] - start;
    bool sees_all = first <= 0 && last >= SPK_PAGE_TOKENS - 1;
    float before = queries->greatest[query];
    spk_floats greatest = spk_splat(before);
    for (int at = 0; at < SPK_PAGE_TOKENS; at += SPK_LANES) {
        spk_floats score = spk_load(scores + at) * queries->scale;
        if (!sees_all) {
            spk_ints places = spk_lane_numbers() + at;
            score = spk_select((places >= first) & (places <= last), score, spk_splat(-INFINITY));
        }
        spk_store(scores + at, score);
        greatest = spk_max(greatest, score);
    }
    float top = spk_max_lane(greatest);
    queries->greatest[query] = top;
    queries->shrinks[query] = before - top;
}

/* Turns scores into weights. Each step takes all queries, as one query's steps would wait for each
 * other. */
static void weigh(const spk_queries *queries, int32_t start) {
    for (size_t query = 0; query < queries->count; query++) {
        find_greatest(queries, query, start);
    }
    for (size_t query = 0; query < queries->count; query += SPK_LANES) {
        size_t left = queries->count - query;
        float *shrinks = queries->shrinks + query;
        spk_store_some(shrinks, spk_exp(spk_load_some(shrinks, left)), left);
    }
    for (size_t query = 0; query < queries->count; query++) {
        float *weights = queries->weights + query * SPK_PAGE_TOKENS;
        float top = queries->greatest[query];
        spk_floats total = queries->totals[query] * queries->shrinks[query];
        for (int at = 0; at < SPK_PAGE_TOKENS; at += SPK_LANES) {
            spk_floats weight = spk_exp(spk_load(weights + at) - top);
            spk_store(weights + at, weight);
            total += weight;
        }
        queries->totals[query] = total;
    }
}

static void add_values(const spk_page_layout *layout, const uint8_t *page, const uint8_t *next,
                       int32_t start, size_t seen, const spk_queries *queries) {
    const uint8_t *values = page + layout->values;
    for (size_t element = 0; element < layout->width; element += SPK_STRIP_WIDTH) {
        strip_job job = {.strip = values + element * SPK_PAGE_TOKENS * (layout->bytes ? 1 : 2),
                         .depth = seen,
                         .ahead = next - values,
                         .stride = layout->padded_width};
        if (layout->bytes) {
            const float *scales = (const float *)(page + layout->value_scales);
            widen(&job, scales + element / SCALE_RUN * SPK_PAGE_TOKENS, false, queries->widened);
        } else if (queries->count >= WIDEN_FROM) {
            widen(&job, NULL, false, queries->widened);
        }
        for (size_t first = 0; first < queries->count; first += BLOCK_QUERIES) {
            size_t count = spk_least(BLOCK_QUERIES, queries->count - first);
            for (size_t query = 0; query < count; query++) {
                job.factors[query] = queries->weights + (first + query) * SPK_PAGE_TOKENS;
            }
            job.depth = visible(queries, first, count, start);
            job.shrinks = queries->shrinks + first;
            job.sums = queries->sums + first * job.stride + element;
            multiply_strip(&job, count);
        }
    }
}

void spk_attend_page(const spk_page_layout *layout, const uint8_t *page, const uint8_t *next,
                     int32_t start, const spk_queries *queries) {
    size_t seen = visible(queries, 0, queries->count, start);
    spk_prefetch(next + layout->key_scales, layout->size - layout->key_scales);
    score(layout, page, start, seen, queries);
    weigh(queries, start);
    add_values(layout, page, next, start, seen, queries);
}
