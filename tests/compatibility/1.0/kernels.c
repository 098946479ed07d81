/* The arithmetic of the frozen plugin. */
#include "kernels.h"

#include <math.h>
#include <stdbool.h>
#include <string.h>

static float *row(const operand *of, size_t index) {
    return of->floats + index * of->columns;
}

static int32_t *indices(const operand *of, size_t index) {
    return of->integers + index * of->columns;
}

static void copy(float *to, const float *from, size_t count) {
    memmove(to, from, count * sizeof *to);
}

static float dot(const float *one, const float *other, size_t count) {
    double sum = 0;
    for (size_t i = 0; i < count; i++) {
        sum += (double)one[i] * other[i];
    }
    return (float)sum;
}

static float sigmoid(float x) {
    return 1 / (1 + expf(-x));
}

static void look_up(const call *self) {
    for (size_t n = 0; n < self->out->rows; n++) {
        const float *found = row(&self->in[0], (size_t)self->in[1].integers[n]);
        copy(row(self->out, n), found, self->out->columns);
    }
}

static void rms_norm(const call *self) {
    size_t width = self->in[1].columns;
    for (size_t at = 0; at < self->out->rows * self->out->columns; at += width) {
        const float *x = self->in[0].floats + at;
        float root = sqrtf(dot(x, x, width) / (float)width + self->parameters.rms_norm.epsilon);
        for (size_t i = 0; i < width; i++) {
            self->out->floats[at + i] = x[i] / root * self->in[1].floats[i];
        }
    }
}

static void matmul(const call *self) {
    const operand *weight = &self->in[0];
    const float *bias = self->in[2].floats;
    float scale = self->in[3].floats ? *self->in[3].floats : 1;
    for (size_t n = 0; n < self->out->rows; n++) {
        for (size_t r = 0; r < weight->rows; r++) {
            float product = dot(row(weight, r), row(&self->in[1], n), weight->columns);
            row(self->out, n)[r] = scale * product + (bias ? bias[r] : 0);
        }
    }
}

static void rope(const call *self) {
    size_t pairs = self->in[2].columns;
    float scale = self->parameters.rope.scale;
    size_t count = self->out->rows * self->out->columns;
    copy(self->out->floats, self->in[0].floats, count);
    for (size_t at = 0; at < count; at += self->parameters.rope.head_width) {
        const float *x = self->in[0].floats + at;
        int32_t position = self->in[1].integers[at / self->out->columns];
        for (size_t i = 0; i < pairs; i++) {
            float angle = (float)position * self->in[2].floats[i];
            float cosine = scale * cosf(angle);
            float sine = scale * sinf(angle);
            self->out->floats[at + i] = x[i] * cosine - x[i + pairs] * sine;
            self->out->floats[at + i + pairs] = x[i] * sine + x[i + pairs] * cosine;
        }
    }
}

/* The keys of all heads at one position of token t's sequence, and then the values. */
static float *cached(const call *self, size_t t, size_t position) {
    const int32_t *pages = indices(&self->in[5], (size_t)self->in[4].integers[t]);
    size_t page = (size_t)pages[position / SPK_PAGE_TOKENS];
    size_t place = page * SPK_PAGE_TOKENS + position % SPK_PAGE_TOKENS;
    return self->in[6].floats + place * 2 * self->in[1].columns;
}

static void attend(const call *self, size_t t, size_t head) {
    size_t width = self->in[6].columns;
    size_t own = head / (self->in[0].columns / self->in[1].columns) * width;
    const float *q = row(&self->in[0], t) + head * width;
    float *y = memset(row(self->out, t) + head * width, 0, width * sizeof *y);
    float greatest = -INFINITY;
    float sum = 0;
    for (size_t p = 0; p <= (size_t)self->in[3].integers[t]; p++) {
        const float *k = cached(self, t, p) + own;
        float score = self->parameters.attention.scale * dot(q, k, width);
        float kept = expf(greatest - fmaxf(greatest, score));
        greatest = fmaxf(greatest, score);
        float weight = expf(score - greatest);
        sum = sum * kept + weight;
        for (size_t i = 0; i < width; i++) {
            y[i] = y[i] * kept + weight * k[self->in[1].columns + i];
        }
    }
    for (size_t i = 0; i < width; i++) {
        y[i] /= sum;
    }
}

static void attention(const call *self) {
    size_t columns = self->in[1].columns;
    for (size_t t = 0; t < self->out->rows; t++) {
        float *place = cached(self, t, (size_t)self->in[3].integers[t]);
        copy(place, row(&self->in[1], t), columns);
        copy(place + columns, row(&self->in[2], t), columns);
    }
    for (size_t t = 0; t < self->out->rows; t++) {
        for (size_t head = 0; head < self->out->columns / self->in[6].columns; head++) {
            attend(self, t, head);
        }
    }
}

static void gate(const call *self) {
    bool is_silu = self->parameters.gate.activation == SPK_ACTIVATION_SILU;
    for (size_t n = 0; n < self->out->rows; n++) {
        for (size_t c = 0; c < self->out->columns; c++) {
            float g = row(&self->in[0], n)[c % self->in[0].columns];
            row(self->out, n)[c] = (is_silu ? g : 1) * sigmoid(g) * row(&self->in[1], n)[c];
        }
    }
}

static void add(const call *self) {
    for (size_t i = 0; i < self->out->rows * self->out->columns; i++) {
        self->out->floats[i] = self->in[0].floats[i] + self->in[1].floats[i];
    }
}

static void concat(const call *self) {
    size_t first = self->in[0].columns;
    for (size_t n = 0; n < self->out->rows; n++) {
        copy(row(self->out, n), row(&self->in[0], n), first);
        copy(row(self->out, n) + first, row(&self->in[1], n), self->in[1].columns);
    }
}

/* Puts row n's greatest biased logits in the first two outputs, and gives their log-sum-exp. */
static float rank(const call *self, size_t n) {
    int32_t *ids = indices(&self->out[0], n);
    float *values = row(&self->out[1], n);
    int32_t bias = self->in[1].integers ? indices(&self->in[1], n)[0] : 0;
    int32_t end = self->in[1].integers ? bias + indices(&self->in[1], n)[1] : 0;
    double log_sum = -INFINITY;
    for (size_t id = 0; id < self->in[0].columns; id++) {
        float value = row(&self->in[0], n)[id];
        if (bias < end && (size_t)self->in[2].integers[bias] == id) {
            value += self->in[3].floats[bias++];
        }
        if (value != -INFINITY) {
            log_sum = fmax(log_sum, value) + log1p(exp(-fabs(log_sum - value)));
        }
        size_t place = id < self->out->columns ? id : self->out->columns;
        for (; place > 0 && value > values[place - 1]; place--) {
            if (place < self->out->columns) {
                ids[place] = ids[place - 1];
                values[place] = values[place - 1];
            }
        }
        if (place < self->out->columns) {
            ids[place] = (int32_t)id;
            values[place] = value;
        }
    }
    return (float)log_sum;
}

static void top_k(const call *self) {
    for (size_t n = 0; n < self->out->rows; n++) {
        self->out[2].floats[n] = rank(self, n);
    }
}

static void route(const call *self) {
    for (size_t n = 0; n < self->out->rows; n++) {
        float log_sum = rank(self, n);
        float *weights = row(&self->out[1], n);
        float sum = 0;
        for (size_t u = 0; u < self->out->columns; u++) {
            sum += weights[u] = expf(weights[u] - log_sum);
        }
        for (size_t u = 0; self->parameters.route.normalize && u < self->out->columns; u++) {
            weights[u] /= sum;
        }
    }
}

static void expert_matmul(const call *self) {
    const operand *weight = &self->in[0];
    for (size_t n = 0; n < self->out->rows; n++) {
        for (size_t u = 0; u < self->in[2].columns; u++) {
            size_t expert = (size_t)indices(&self->in[2], n)[u];
            const float *x = row(&self->in[1], n) + u * weight->columns % self->in[1].columns;
            float scale = self->in[3].floats ? self->in[3].floats[expert] : 1;
            for (size_t r = 0; r < weight->rows; r++) {
                row(self->out, n)[u * weight->rows + r] =
                    scale * dot(row(weight, expert * weight->rows + r), x, weight->columns);
            }
        }
    }
}

static void expert_sum(const call *self) {
    size_t width = self->out->columns;
    for (size_t n = 0; n < self->out->rows; n++) {
        float *y = memset(row(self->out, n), 0, width * sizeof *y);
        for (size_t i = 0; i < self->in[0].columns; i++) {
            y[i % width] += row(&self->in[1], n)[i / width] * row(&self->in[0], n)[i];
        }
    }
}

/* Spans, targets and the state are in a row from `first`. The slot past the last is for work. */
static void recur(const call *self, size_t first, void (*step)(const call *, size_t, float *)) {
    const operand *state = &self->in[first + 2];
    size_t size = state->rows * state->columns;
    float *work = state->floats + state->planes * size;
    for (size_t s = 0; s < self->in[first].rows; s++) {
        const int32_t *span = indices(&self->in[first], s);
        memset(work, 0, size * sizeof *work);
        if (span[2] >= 0) {
            copy(work, state->floats + (size_t)span[2] * size, size);
        }
        for (int32_t t = span[0]; t < span[0] + span[1]; t++) {
            step(self, (size_t)t, work);
            int32_t target = self->in[first + 1].integers[t];
            if (target >= 0) {
                copy(state->floats + (size_t)target * size, work, size);
            }
        }
    }
}

static void convolve_token(const call *self, size_t t, float *before) {
    size_t columns = self->out->columns;
    size_t past = self->in[4].rows;
    const float *x = row(&self->in[0], t);
    for (size_t c = 0; c < columns; c++) {
        const float *taps = row(&self->in[1], c);
        float sum = taps[past] * x[c];
        for (size_t j = 0; j < past; j++) {
            sum += taps[j] * before[j * columns + c];
        }
        row(self->out, t)[c] = sum * sigmoid(sum);
    }
    copy(before, before + columns, (past - 1) * columns);
    copy(before + (past - 1) * columns, x, columns);
}

static void convolution(const call *self) {
    recur(self, 2, convolve_token);
}

/* A head's state is kept transposed: a row for each of its values. */
static void delta_token(const call *self, size_t t, float *state) {
    size_t height = self->parameters.delta_rule.key_width;
    size_t key_heads = self->parameters.delta_rule.key_heads;
    size_t width = self->in[7].columns / height;
    float epsilon = self->parameters.delta_rule.epsilon;
    const float *x = row(&self->in[0], t);
    for (size_t h = 0; h < self->in[7].rows; h++) {
        const float *q = x + h / self->parameters.delta_rule.value_run % key_heads * height;
        const float *k = q + key_heads * height;
        float q_root = sqrtf((dot(q, q, height) + epsilon) * (float)height);
        float k_root = sqrtf(dot(k, k, height) + epsilon);
        float alpha = row(&self->in[1], t)[h] + self->in[4].floats[h];
        float softplus = fmaxf(alpha, 0) + log1pf(expf(-fabsf(alpha)));
        float decay = expf(self->in[3].floats[h] * softplus);
        float rate = sigmoid(row(&self->in[2], t)[h]);
        for (size_t column = h * width; column < (h + 1) * width; column++) {
            float *m = state + column * height;
            float value = x[2 * key_heads * height + column];
            float change = rate * (value - decay * dot(k, m, height) / k_root);
            for (size_t i = 0; i < height; i++) {
                m[i] = decay * m[i] + k[i] / k_root * change;
            }
            row(self->out, t)[column] = dot(q, m, height) / q_root;
        }
    }
}

static void delta_rule(const call *self) {
    recur(self, 5, delta_token);
}

const op_row *frozen_op(uint32_t op) {
    static const op_row ops[] = {
        [SPK_OP_EMBED] = {look_up, 2, 1, 0},
        [SPK_OP_RMS_NORM] = {rms_norm, 2, 1, 1},
        [SPK_OP_MATMUL] = {matmul, 4, 1, 0},
        [SPK_OP_ROPE] = {rope, 3, 1, 2},
        [SPK_OP_ATTENTION] = {attention, 7, 1, 1},
        [SPK_OP_GATE] = {gate, 2, 1, 1},
        [SPK_OP_ADD] = {add, 2, 1, 0},
        [SPK_OP_SELECT_ROWS] = {look_up, 2, 1, 0},
        [SPK_OP_TOP_K] = {top_k, 4, 3, 0},
        [SPK_OP_CONCAT] = {concat, 2, 1, 0},
        [SPK_OP_ROUTE] = {route, 1, 2, 1},
        [SPK_OP_EXPERT_MATMUL] = {expert_matmul, 4, 1, 0},
        [SPK_OP_EXPERT_SUM] = {expert_sum, 2, 1, 0},
        [SPK_OP_CONVOLUTION] = {convolution, 5, 1, 0},
        [SPK_OP_DELTA_RULE] = {delta_rule, 8, 1, 4},
        [SPK_OP_ALL_REDUCE] = {NULL, 1, 1, 0},
    };
    return op >= SPK_OP_EMBED && op <= SPK_OP_ALL_REDUCE ? &ops[op] : NULL;
}
