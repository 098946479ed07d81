/* All that can be checked of a model from its configuration, its tokenizer and its header. */
#include "core/families/vet.h"

#include "core/families/describe.h"
#include "core/families/open.h"
#include "core/files/gguf.h"
#include "support/fail.h"

#include <stdlib.h>
#include <string.h>

static spk_status vet_config(const char *path, spk_error *error) {
    spk_model *model = calloc(1, sizeof *model);
    spk_status status = model ? spk_describe_checkpoint(model, path, error)
                              : spk_fail_memory(error, "the model's description");
    spk_model_close(model);
    return status;
}

static spk_status vet_tokenizer(const char *folder, spk_error *error) {
    spk_tokenizer *tokenizer = NULL;
    SPK_TRY(spk_tokenizer_from_folder(folder, NULL, &tokenizer, error));
    spk_tokenizer_destroy(tokenizer);
    return SPK_OK;
}

static spk_status take_any_tokenizer(const char *folder, spk_error *error) {
    (void)folder;
    (void)error;
    return SPK_OK;
}

/* Only the layers' tensors count, as a file may also hold parts that are never loaded. */
static spk_status vet_tensor_types(const spk_archive *archive, spk_error *error) {
    for (size_t i = 0; i < archive->tensor_count; i++) {
        const spk_stored_tensor *tensor = &archive->tensors[i];
        if (tensor->foreign_type && strncmp(tensor->name, "blk.", 4) == 0) {
            return spk_fail(error, SPK_ERROR_UNSUPPORTED,
                            "tensor %.200s has the type %.40s, which is not supported. Name "
                            "another quant.",
                            tensor->name, tensor->foreign_type);
        }
    }
    return SPK_OK;
}

static spk_status vet_gguf(spk_model *model, spk_error *error) {
    const spk_source *source = &model->source;
    SPK_TRY(spk_describe_gguf(model, error));
    SPK_TRY(vet_tensor_types(&source->archive, error));
    if (spk_source_has_tokenizer(source)) {
        spk_tokenizer *tokenizer = NULL;
        SPK_TRY(spk_tokenizer_from_metadata(&source->metadata, NULL, &tokenizer, error));
        spk_tokenizer_destroy(tokenizer);
    }
    return SPK_OK;
}

static spk_status vet_gguf_header(const char *path, bool *needs_more, spk_error *error) {
    spk_model *model = calloc(1, sizeof *model);
    spk_status status =
        model ? spk_gguf_read(path, &model->source.metadata, &model->source.archive, error)
              : spk_fail_memory(error, "the model's description");
    /* A header that is damaged, and not just cut short, is left to the download's checksum. */
    *needs_more = status == SPK_ERROR_FORMAT;
    if (status == SPK_OK) {
        status = vet_gguf(model, error);
    }
    spk_model_close(model);
    return *needs_more ? SPK_OK : status;
}

const spk_hub_vetter spk_model_vetter = {vet_config, vet_tokenizer, vet_gguf_header};
const spk_hub_vetter spk_drafter_vetter = {vet_config, take_any_tokenizer, vet_gguf_header};
