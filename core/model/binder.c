/* Turns stored tensors into weights, checking their types and shapes. */
#include "core/model/binder.h"

#include "core/model/stored_rows.h"
#include "loader/base/array.h"
#include "loader/base/words.h"
#include "support/fail.h"
#include "support/format.h"

#include <inttypes.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct full_name {
    char text[192];
} full_name;

const char *spk_text_model_prefix(const spk_model *model) {
    if (!model->source.checkpoint) {
        return "";
    }
    const spk_binder top = {.model = (spk_model *)model};
    if (model->draft.target && !spk_bind_find(&top, SPK_CHECKPOINT("model.fc"))) {
        return "";
    }
    /* A checkpoint without a head has no prefix. */
    static const char *const prefixes[] = {
        "model.language_model.", "model.text_model.", "", "backbone.", "bert.", "roberta."};
    for (size_t i = 0; i < SPK_COUNT(prefixes); i++) {
        spk_binder inner = top;
        spk_bind_prefix(&inner, "%s", prefixes[i]);
        if (spk_bind_find(&inner, spk_bind_embedding(&inner))) {
            return prefixes[i];
        }
    }
    return "model.";
}

void spk_bind_prefix(spk_binder *binder, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(binder->prefix, sizeof binder->prefix, format, arguments);
    va_end(arguments);
}

const spk_weight *spk_bind_weight(spk_binder *binder, const spk_weight *weight) {
    if (binder->status != SPK_OK) {
        return NULL;
    }
    const spk_weight *kept = spk_weight_set_add(&binder->model->weights, weight);
    if (!kept) {
        binder->status = spk_fail_memory(binder->error, "the model's description");
    }
    return kept;
}

static const char *own_name(const spk_binder *binder, spk_names names) {
    return binder->model->source.checkpoint ? names.checkpoint : names.gguf;
}

static full_name name_of(const spk_binder *binder, spk_names names, uint32_t plane,
                         const char *suffix) {
    const char *name = own_name(binder, names);
    const char *mark = strstr(name, "%u");
    full_name full;
    if (mark) {
        snprintf(full.text, sizeof full.text, "%s%.*s%u%s%s", binder->prefix, (int)(mark - name),
                 name, plane, mark + 2, suffix);
    } else {
        snprintf(full.text, sizeof full.text, "%s%s%s", binder->prefix, name, suffix);
    }
    return full;
}

/* A file of the MTP block has that whole block, and nothing else that is used. Likewise an
 * mmproj file has the tower. */
static const spk_archive *archive_for(const spk_binder *binder, const char *name) {
    const spk_model *model = binder->model;
    if (model->projector.archive.tensor_count > 0 &&
        (strncmp(name, "v.", 2) == 0 || strncmp(name, "mm.", 3) == 0)) {
        return &model->projector.archive;
    }
    bool in_mtp = binder->in_mtp_file || (strncmp(name, "blk.", 4) == 0 &&
                                          strtoul(name + 4, NULL, 10) == model->shape.layers);
    return in_mtp && model->mtp.archive.tensor_count > 0 ? &model->mtp.archive
                                                         : &model->source.archive;
}

static spk_stored_tensor *find(const spk_binder *binder, spk_names names, uint32_t plane,
                               const char *suffix) {
    if (!own_name(binder, names)) {
        return NULL;
    }
    full_name name = name_of(binder, names, plane, suffix);
    return spk_archive_find(archive_for(binder, name.text), name.text);
}

static spk_stored_tensor *find_either(const spk_binder *binder, spk_names names, uint32_t plane,
                                      const char *suffix, const char *other_suffix) {
    spk_stored_tensor *tensor = find(binder, names, plane, suffix);
    return tensor ? tensor : find(binder, names, plane, other_suffix);
}

static spk_stored_tensor *find_weights(const spk_binder *binder, spk_names names, uint32_t plane) {
    static const char *const suffixes[] = {SPK_WEIGHT_SUFFIXES};
    spk_stored_tensor *tensor = NULL;
    for (size_t i = 0; !tensor && i < SPK_COUNT(suffixes); i++) {
        tensor = find(binder, names, plane, suffixes[i]);
    }
    return tensor;
}

spk_stored_tensor *spk_bind_find(const spk_binder *binder, spk_names names) {
    return find_weights(binder, names, 0);
}

spk_names spk_bind_either(const spk_binder *binder, spk_names names, const char *other) {
    return spk_bind_find(binder, SPK_CHECKPOINT(other)) ? SPK_NAMES(names.gguf, other) : names;
}

spk_names spk_bind_embedding(const spk_binder *binder) {
    spk_names names = spk_bind_either(binder, SPK_NAMES("token_embd", "embed_tokens"), "embed");
    return binder->model->pooling.is_encoder ? SPK_ENCODER_EMBEDDING
                                             : spk_bind_either(binder, names, "embeddings");
}

void spk_bind_unread(spk_binder *binder, spk_names names) {
    static const char *const suffixes[] = {SPK_WEIGHT_SUFFIXES, SPK_COMPANION_SUFFIXES, ".scale"};
    for (size_t i = 0; i < SPK_COUNT(suffixes); i++) {
        spk_stored_tensor *tensor = find(binder, names, 0, suffixes[i]);
        if (tensor) {
            tensor->used = true;
        }
    }
}

static void refuse_type(spk_binder *binder, const spk_stored_tensor *tensor) {
    binder->status = spk_fail(binder->error, SPK_ERROR_UNSUPPORTED,
                              "tensor %s has the type %.40s, which is not supported. Use a file "
                              "whose types are among:",
                              tensor->name, tensor->foreign_type);
    const spk_format *format = NULL;
    for (size_t i = 0; (format = spk_format_at(i)); i++) {
        if (format->decode && format->type < SPK_FIRST_OWN_TYPE) {
            spk_error_append(binder->error, " %s", format->name);
        }
    }
    spk_error_append(binder->error, ".");
}

/* Shapes are fastest first. A constant's may differ in its dimensions of one. */
static const spk_stored_tensor *claim(spk_binder *binder, spk_stored_tensor *tensor,
                                      const char *name, const uint64_t shape[3], bool constant) {
    if (binder->status != SPK_OK) {
        return NULL;
    }
    if (!tensor) {
        binder->status =
            spk_fail(binder->error, SPK_ERROR_FORMAT,
                     "tensor %s is missing. Download or convert the model again.", name);
    } else if (tensor->foreign_type) {
        refuse_type(binder, tensor);
    } else if (spk_stored_elements(tensor) != shape[0] * shape[1] * shape[2] ||
               tensor->shape[0] != shape[0] ||
               (!constant && (tensor->shape[1] != shape[1] || tensor->shape[2] != shape[2]))) {
        binder->status = spk_fail(binder->error, SPK_ERROR_FORMAT,
                                  "tensor %s, in %s, is %" PRIu64 " x %" PRIu64 " x %" PRIu64
                                  ", and the model's sizes make it "
                                  "%" PRIu64 " x %" PRIu64 " x %" PRIu64
                                  ". Download or convert the model again.",
                                  tensor->name, basename(tensor->file->path), tensor->shape[2],
                                  tensor->shape[1], tensor->shape[0], shape[2], shape[1], shape[0]);
    } else {
        tensor->used = true;
        return tensor;
    }
    return NULL;
}

bool spk_bind_stored(spk_binder *binder, spk_stored_tensor *tensor, uint64_t columns,
                     uint64_t rows) {
    return claim(binder, tensor, "", (uint64_t[]){columns, rows, 1}, false) != NULL;
}

static spk_weight constant_of(const spk_stored_tensor *const *part, uint32_t rows,
                              uint32_t columns) {
    return (spk_weight){.name = *part ? (*part)->name : "",
                        .role = SPK_ROLE_CONSTANT,
                        .type = SPK_TYPE_F32,
                        .columns = columns,
                        .rows = rows,
                        .planes = 1,
                        .stored_rows = rows,
                        .part_count = 1,
                        .parts = part};
}

const spk_weight *spk_bind_constant(spk_binder *binder, const spk_constant *constant) {
    uint32_t rows = SPK_MAX(constant->rows, 1);
    full_name name = name_of(binder, constant->names, 0, "");
    spk_stored_tensor *tensor = find(binder, constant->names, 0, "");
    uint64_t shape[3] = {constant->columns, rows, 1};
    if (constant->any_shape && tensor && spk_type_is_float(tensor->type) &&
        spk_stored_elements(tensor) == shape[0] * rows) {
        memcpy(shape, tensor->shape, sizeof shape);
    }
    const spk_stored_tensor *part = claim(binder, tensor, name.text, shape, true);
    spk_weight weight = constant_of(&part, rows, constant->columns);
    weight.factor = constant->factor;
    if (constant->factor != 0) {
        weight.change = SPK_CHANGE_MULTIPLY;
    } else if (binder->model->source.checkpoint) {
        weight.change = constant->change;
    }
    return spk_bind_weight(binder, &weight);
}

const spk_weight *spk_bind_indices(spk_binder *binder, const spk_constant *constant,
                                   uint32_t limit) {
    spk_stored_tensor *tensor = find(binder, constant->names, 0, "");
    spk_stored_tensor known = tensor ? *tensor : (spk_stored_tensor){0};
    known.foreign_type = NULL;
    if (!claim(binder, tensor ? &known : NULL, name_of(binder, constant->names, 0, "").text,
               (uint64_t[]){constant->columns, constant->rows, 1}, false) ||
        !tensor) {
        return NULL;
    }
    if (!spk_stored_is(tensor, "I32") && !spk_stored_is(tensor, "I64")) {
        binder->status = spk_fail(
            binder->error, SPK_ERROR_FORMAT,
            "tensor %s must be I32 or I64. Download or convert the model again.", tensor->name);
    }
    tensor->used = true;
    const spk_stored_tensor *part = tensor;
    spk_weight weight = constant_of(&part, constant->rows, constant->columns);
    weight.change = SPK_CHANGE_INDICES;
    weight.factor = (float)limit;
    return spk_bind_weight(binder, &weight);
}

const spk_weight *spk_bind_part(spk_binder *binder, const spk_weight *whole, spk_range rows) {
    spk_weight part = spk_weight_slice(whole, (spk_ranges){&rows, 1}, (spk_ranges){0});
    return spk_bind_weight(binder, &part);
}

const spk_weight *spk_bind_columns(spk_binder *binder, const spk_weight *whole,
                                   spk_ranges columns) {
    if (!whole) {
        return NULL;
    }
    spk_weight part = spk_weight_slice(whole, (spk_ranges){0}, columns);
    return spk_bind_weight(binder, &part);
}

float spk_bind_number(spk_binder *binder, spk_names names, float absent) {
    const spk_weight *weight =
        find(binder, names, 0, "")
            ? spk_bind_constant(binder, &(spk_constant){.names = names, .columns = 1})
            : NULL;
    float value = absent;
    if (weight) {
        binder->status = spk_weight_read(weight, 0, 0, 1, &value, binder->error);
    }
    if (weight && binder->status == SPK_OK && !isfinite(value)) {
        binder->status =
            spk_fail(binder->error, SPK_ERROR_FORMAT,
                     "tensor %s is not a number. Download the model again.", weight->name);
    }
    return value;
}

const spk_weight *spk_bind_values(spk_binder *binder, const char *name, const float *values,
                                  uint32_t count) {
    return spk_bind_rows(binder, name, values, 1, count);
}

const spk_weight *spk_bind_rows(spk_binder *binder, const char *name, const float *values,
                                uint32_t rows, uint32_t columns) {
    return spk_bind_weight(binder, &(spk_weight){.name = name,
                                                 .role = SPK_ROLE_CONSTANT,
                                                 .type = SPK_TYPE_F32,
                                                 .columns = columns,
                                                 .rows = rows,
                                                 .planes = 1,
                                                 .values = values});
}

const spk_weight *spk_bind_ones(spk_binder *binder, uint32_t count) {
    float *ones = malloc(count * sizeof *ones);
    if (!ones && binder->status == SPK_OK) {
        binder->status = spk_fail_memory(binder->error, "the model's description");
    }
    for (uint32_t i = 0; ones && i < count; i++) {
        ones[i] = 1;
    }
    const spk_weight *weight = spk_bind_values(binder, "ones", ones, count);
    free(ones);
    return weight;
}

static bool is_head(const spk_binder *binder, const char *part) {
    const spk_model *model = binder->model;
    if (strcmp(part, "token_embd") != 0) {
        return spk_words_have("output shared_head_head", part);
    }
    return model->source.checkpoint ? model->shape.tied
                                    : !spk_archive_find(&model->source.archive, "output.weight");
}

/* A layer's number is in its prefix. */
static spk_grade grade_of(const spk_binder *binder, const spk_matrix *matrix) {
    const char *part = matrix->at[0].names.gguf ? matrix->at[0].names.gguf : "";
    unsigned long layer = strtoul(binder->prefix + strcspn(binder->prefix, "0123456789"), NULL, 10);
    return is_head(binder, part) ? SPK_GRADE_SENSITIVE
                                 : spk_grade_in_layer(part, matrix->rows, (uint32_t)layer,
                                                      binder->model->shape.layers);
}

static void choose_type(spk_binder *binder, const spk_matrix *matrix, uint32_t stored,
                        spk_weight *form) {
    form->type = matrix->exact ? SPK_TYPE_F32 : stored;
    if (!matrix->exact && !binder->keeps_types && spk_type_is_float(stored)) {
        form->grade = grade_of(binder, matrix);
        form->type = spk_mix_type(binder->model->mix, form->grade, stored, form->columns);
        binder->model->quantized += form->type != stored;
        /* Encoders are mostly published in F32, which a GPU would round for every product. */
        if (form->type == SPK_TYPE_F32 && binder->model->for_gpus &&
            binder->model->pooling.is_encoder) {
            form->type = SPK_TYPE_F16;
        }
    }
}

static bool is_quantized(const spk_binder *binder, const spk_stored_tensor *tensor) {
    return binder->model->source.checkpoint && tensor && !spk_stored_is_float(tensor) &&
           spk_stored_has_known_size(tensor);
}

static spk_status claim_quantized(spk_binder *binder, const spk_stored_plane *plane,
                                  uint64_t planes) {
    const spk_quantized *matrix = &plane->quantized;
    if (matrix->planes != planes) {
        return spk_fail(binder->error, SPK_ERROR_FORMAT,
                        "tensor %s has %" PRIu64 " matrices, and the model's sizes make it %" PRIu64
                        ". Download or convert the model again.",
                        plane->part->name, matrix->planes, planes);
    }
    for (size_t i = 0; i < SPK_QUANTIZED_TENSORS; i++) {
        if (matrix->tensors[i]) {
            matrix->tensors[i]->used = true;
        }
    }
    return SPK_OK;
}

/* Holds a part to the form, and tells how it is stored. */
static spk_status claim_part(spk_binder *binder, const spk_location *at, const spk_weight *form,
                             uint32_t index, spk_stored_plane *plane) {
    spk_stored_tensor *tensor = find_weights(binder, at->names, index);
    uint64_t shape[3] = {form->columns, form->stored_rows, form->planes / form->part_count};
    if (is_quantized(binder, tensor)) {
        *plane = (spk_stored_plane){.part = tensor,
                                    .quantized = {.archive = form->archive,
                                                  .scheme = form->scheme,
                                                  .rows = form->stored_rows,
                                                  .columns = form->columns}};
        SPK_TRY(spk_quantized_find(&plane->quantized, tensor->name, binder->error));
        plane->type = plane->quantized.type;
        return claim_quantized(binder, plane, shape[2]);
    }
    if (at->by_columns) {
        shape[0] = form->stored_rows;
        shape[1] = form->columns;
    }
    *plane = (spk_stored_plane){
        .part =
            claim(binder, tensor, name_of(binder, at->names, index, ".weight").text, shape, false)};
    plane->type = plane->part ? plane->part->type : 0;
    return binder->status;
}

/* Floats of any width can become one type, but quantized planes must be alike. */
static spk_status claim_parts(spk_binder *binder, const spk_location *at, const spk_weight *form,
                              const spk_stored_plane *first, const spk_stored_tensor **parts) {
    for (uint32_t i = 0; i < form->part_count; i++) {
        spk_stored_plane plane;
        SPK_TRY(claim_part(binder, at, form, i, &plane));
        parts[i] = plane.part;
        if (plane.type != first->type &&
            !(spk_type_is_float(plane.type) && spk_type_is_float(first->type))) {
            return spk_fail(binder->error, SPK_ERROR_UNSUPPORTED,
                            "tensor %s is stored as %s, and %s as %s. A layer's experts must be "
                            "quantized alike: use another file of the model.",
                            plane.part->name, spk_format_of(plane.type)->name, first->part->name,
                            spk_format_of(first->type)->name);
        }
    }
    return SPK_OK;
}

static const spk_weight *bind_planes(spk_binder *binder, const spk_location *at, spk_weight form,
                                     const spk_stored_plane *first) {
    const spk_weight *known = spk_weight_set_find(&binder->model->weights, &form);
    if (known) {
        return known;
    }
    const spk_stored_tensor **parts = calloc(form.part_count, sizeof(void *));
    binder->status = parts ? claim_parts(binder, at, &form, first, parts)
                           : spk_fail_memory(binder->error, "the model's description");
    form.parts = parts;
    known = spk_bind_weight(binder, &form);
    free(parts);
    return known;
}

/* gpt-oss's own MXFP4 lies by rows, though its floats do not. */
static spk_status choose_storage(spk_binder *binder, const spk_location *at, spk_weight *form) {
    const spk_stored_tensor *tensor = find_weights(binder, at->names, 0);
    bool quantized = is_quantized(binder, tensor);
    form->storage = quantized        ? SPK_STORED_QUANTIZED
                    : at->by_columns ? SPK_STORED_BY_COLUMNS
                                     : SPK_STORED_BY_ROWS;
    if (quantized && at->by_columns && !find(binder, at->names, 0, "_blocks")) {
        return spk_fail(binder->error, SPK_ERROR_UNSUPPORTED,
                        "tensor %s is both quantized and transposed, which is not supported. Use "
                        "the model's own MXFP4 checkpoint, or a GGUF file.",
                        tensor->name);
    }
    return SPK_OK;
}

/* A quantizer that calibrates activations leaves a scale for them. */
static bool has_input_scale(const spk_binder *binder, spk_names names) {
    return find_either(binder, names, 0, ".input_scale", "_input_scale") ||
           find(binder, names, 0, ".input_global_scale");
}

/* Gives the matrix, and the factors of a quantized one. */
static spk_projection bind_matrix(spk_binder *binder, const spk_matrix *matrix,
                                  const spk_location *at) {
    uint32_t planes = SPK_MAX(matrix->planes, 1);
    spk_weight form = {.role = SPK_ROLE_MATRIX,
                       .columns = matrix->columns,
                       .rows = matrix->rows,
                       .planes = planes,
                       .stored_rows = at->stored_rows ? at->stored_rows : matrix->rows,
                       .part_count = strstr(own_name(binder, at->names), "%u") ? planes : 1,
                       .archive = &binder->model->source.archive,
                       .scheme = &binder->model->scheme,
                       .order = at->order};
    spk_stored_plane first;
    if ((binder->status = choose_storage(binder, at, &form)) != SPK_OK ||
        (binder->status = claim_part(binder, at, &form, 0, &first)) != SPK_OK) {
        return (spk_projection){0};
    }
    form.name = first.part->name;
    form.parts = &first.part;
    choose_type(binder, matrix, first.type, &form);
    spk_projection bound = {.matrix = bind_planes(binder, at, form, &first),
                            .fp4_inputs =
                                first.type == SPK_TYPE_NVFP4 && has_input_scale(binder, at->names)};
    const spk_stored_tensor *factor = first.quantized.tensors[SPK_FACTOR];
    if (bound.matrix && factor) {
        bound.scale = spk_bind_weight(binder, &(spk_weight){.name = factor->name,
                                                            .role = SPK_ROLE_CONSTANT,
                                                            .type = SPK_TYPE_F32,
                                                            .columns = planes,
                                                            .rows = 1,
                                                            .planes = 1,
                                                            .factors_of = bound.matrix});
    }
    return bound;
}

const spk_weight *spk_bind_product(spk_binder *binder, const spk_weight *scale,
                                   const spk_weight *constant) {
    if (!scale || !constant) {
        return scale ? scale : constant;
    }
    spk_weight product = *scale;
    product.times = constant;
    return spk_bind_weight(binder, &product);
}

static const spk_weight *bind_bias(spk_binder *binder, spk_stored_tensor *tensor,
                                   const spk_weight *matrix) {
    const spk_stored_tensor *part =
        claim(binder, tensor, "", (uint64_t[]){matrix->stored_rows, matrix->planes, 1}, true);
    if (part && !spk_type_is_float(part->type)) {
        binder->status =
            spk_fail(binder->error, SPK_ERROR_UNSUPPORTED,
                     "the bias %s is quantized. Use a file whose biases are floats.", part->name);
    }
    spk_weight bias = constant_of(&part, matrix->planes, matrix->rows);
    bias.is_bias = true;
    bias.stored_rows = matrix->stored_rows;
    bias.order = matrix->order;
    return spk_bind_weight(binder, &bias);
}

/* If the files have it nowhere, the first place that their kind could have it. */
static const spk_location *locate(const spk_binder *binder, const spk_matrix *matrix) {
    const spk_location *usual = NULL;
    for (const spk_location *at = matrix->at; at < matrix->at + SPK_MAX_LOCATIONS; at++) {
        if (spk_bind_find(binder, at->names)) {
            return at;
        }
        usual = !usual && own_name(binder, at->names) ? at : usual;
    }
    return usual;
}

spk_projection spk_bind_projection(spk_binder *binder, const spk_matrix *matrix) {
    const spk_location *at = locate(binder, matrix);
    spk_projection bound = binder->status ? (spk_projection){0} : bind_matrix(binder, matrix, at);
    if (!bound.matrix || bound.matrix->part_count > 1) {
        return bound;
    }
    spk_stored_tensor *bias = find_either(binder, at->names, 0, ".bias", "_bias");
    bound.bias = bias ? bind_bias(binder, bias, bound.matrix) : NULL;
    /* A router is never NVFP4, and Gemma gives the name to the weight of its norm. */
    spk_stored_tensor *scale = matrix->exact || binder->model->source.checkpoint
                                   ? NULL
                                   : find(binder, at->names, 0, ".scale");
    if (scale) {
        uint32_t planes = bound.matrix->planes;
        const spk_stored_tensor *part = claim(binder, scale, "", (uint64_t[]){planes, 1, 1}, true);
        spk_weight weight = constant_of(&part, 1, planes);
        bound.scale = spk_bind_weight(binder, &weight);
    }
    return bound;
}
